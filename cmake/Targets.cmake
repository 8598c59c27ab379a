set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an installation, so the command finds its parts one way.
set(RANKTAPE_PARTS_DIR lib/ranktape)

add_library(ranktape_options INTERFACE)
target_compile_options(ranktape_options INTERFACE -Wall -Wextra -Wshadow
                                                  -Wno-missing-field-initializers)
target_compile_definitions(ranktape_options INTERFACE RANKTAPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ranktape_options INTERFACE Threads::Threads)

# A target sees only the headers of its own folder and of the targets that it links. That is how
# the build enforces the layering in docs/architecture.md.
function(ranktape_expose_folder target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE "/" "_" name ${folder})
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  get_filename_component(parent ${root}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} $<BUILD_INTERFACE:${root}>)
endfunction()

# ranktape_library(NAME SOURCES ... [USES ...])
function(ranktape_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  ranktape_expose_folder(${name} PUBLIC)
  target_link_libraries(${name} PUBLIC $<BUILD_INTERFACE:ranktape_options>
                                       $<INSTALL_INTERFACE:Threads::Threads> ${ARG_USES})
endfunction()

# ranktape_preload(NAME EXPORTS VERSION_SCRIPT SOURCES ... [USES ...])
# A library for LD_PRELOAD. Its C++ runtime is static and hidden, since a preloaded libstdc++
# would shadow the newer one that the job may need.
function(ranktape_preload name)
  cmake_parse_arguments(ARG "" "EXPORTS" "SOURCES;USES" ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${ARG_EXPORTS})
  add_library(${name} SHARED ${ARG_SOURCES})
  ranktape_expose_folder(${name} PRIVATE)
  target_link_libraries(${name} PRIVATE ranktape_options ${ARG_USES} ${CMAKE_DL_LIBS})
  # Unused parts of that runtime would also ask for a newer glibc than the rest needs.
  target_link_options(${name} PRIVATE LINKER:--gc-sections)
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs
                      LINKER:-z,nodelete LINKER:--exclude-libs,ALL
                      LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY
                                           ${PROJECT_BINARY_DIR}/${RANKTAPE_PARTS_DIR})
  install(TARGETS ${name} LIBRARY DESTINATION ${RANKTAPE_PARTS_DIR})
endfunction()

# ranktape_test(NAME SOURCES ... [USES ...])
function(ranktape_test name)
  if(NOT RANKTAPE_TESTS)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  ranktape_expose_folder(${name} PRIVATE)
  target_link_libraries(${name} PRIVATE ranktape_options ${ARG_USES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # optimising test bodies triples their build time
  set_target_properties(${name} PROPERTIES RANKTAPE_IS_TEST ON)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# Makes the target `product` build what this folder and those below it define, but for the tests.
function(ranktape_add_to_product folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    get_target_property(is_test ${target} RANKTAPE_IS_TEST)
    if(NOT is_test AND NOT type MATCHES "^(STATIC|OBJECT|INTERFACE)_LIBRARY$")
      add_dependencies(product ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    ranktape_add_to_product(${child})
  endforeach()
endfunction()
add_custom_target(product)

if(RANKTAPE_TESTS)
  enable_testing()
endif()
