# The build refers to the sources, so that an edit needs no rebuild.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${RANKTAPE_PARTS_DIR})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/${RANKTAPE_PARTS_DIR}/python
     SYMBOLIC)

if(SKBUILD) # the wheel holds the package itself
  return()
endif()
install(
  DIRECTORY ranktape
  DESTINATION ${RANKTAPE_PARTS_DIR}/python
  FILES_MATCHING
  PATTERN "*.py"
  REGEX "/native/.*\\.(cpp|hpp|h)$"
  PATTERN "py.typed"
  PATTERN "__pycache__" EXCLUDE)
