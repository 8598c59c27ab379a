# ranktape::sim, ranktape::check and ranktape::jobs; with the component `generators`, also
# ranktape::generators. docs/testing.md describes them.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(nlohmann_json)
include(${CMAKE_CURRENT_LIST_DIR}/ranktape-targets.cmake)

foreach(_ranktape_component ${ranktape_FIND_COMPONENTS})
  if(NOT _ranktape_component STREQUAL "generators")
    set(ranktape_FOUND FALSE)
    set(ranktape_NOT_FOUND_MESSAGE "There is no component ${_ranktape_component}, only generators.")
    return()
  endif()
endforeach()

# RapidCheck has no stable ABI, so the one source that uses it is compiled with the project's own.
if("generators" IN_LIST ranktape_FIND_COMPONENTS AND NOT TARGET ranktape::generators)
  if(NOT TARGET rapidcheck)
    find_dependency(rapidcheck)
  endif()
  get_filename_component(_ranktape_prefix ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
  add_library(ranktape::generators INTERFACE IMPORTED)
  target_sources(ranktape::generators
                 INTERFACE ${_ranktape_prefix}/include/ranktape/properties/jobs/generators.cpp)
  target_link_libraries(ranktape::generators INTERFACE ranktape::jobs rapidcheck)
endif()
