find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_library(ZSTD_LIBRARY NAMES libzstd.a zstd REQUIRED)

# libdw, and what a static one needs.
foreach(name dw elf z lzma bz2)
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name} REQUIRED)
  list(APPEND LIBDW_LIBRARIES ${${name}_LIBRARY})
endforeach()
list(APPEND LIBDW_LIBRARIES ${ZSTD_LIBRARY} ${CMAKE_DL_LIBS})

if(RANKTAPE_TESTS)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
  find_package(benchmark REQUIRED)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Nvidia.cmake)
