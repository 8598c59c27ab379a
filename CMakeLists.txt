cmake_minimum_required(VERSION 3.22)
project(ranktape VERSION 0.1.0 LANGUAGES C CXX)

option(RANKTAPE_TESTS "Build the tests" ON)
option(RANKTAPE_FUZZ "Link the fuzzers, which needs Clang" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

foreach(folder traces kernels sim check views replay properties/jobs runtime/record
               runtime/virtual runtime/launch runtime/doctor cli python)
  add_subdirectory(${folder})
  ranktape_add_to_product(${folder})
endforeach()

if(NOT SKBUILD) # the wheel is for Python alone
  include(cmake/Package.cmake)
elseif(EXISTS "${RANKTAPE_NOTICES}") # from tools/pack_wheel.py
  install(DIRECTORY ${RANKTAPE_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third-party)
endif()

if(RANKTAPE_TESTS)
  add_subdirectory(properties)
  add_subdirectory(tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/benchmarks/CMakeLists.txt)
    add_subdirectory(benchmarks)
  endif()
endif()
