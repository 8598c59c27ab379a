find_package(Threads REQUIRED)

# All that is missing is named at once, by its package on Debian and Ubuntu.
set(missing_packages "")
macro(ranktape_needs found package)
  if(NOT ${found})
    list(APPEND missing_packages ${package})
  endif()
endmacro()

find_package(fmt QUIET)
ranktape_needs(fmt_FOUND libfmt-dev)
find_package(CLI11 QUIET)
ranktape_needs(CLI11_FOUND libcli11-dev)
find_package(nlohmann_json QUIET)
ranktape_needs(nlohmann_json_FOUND nlohmann-json3-dev)
find_package(simdjson QUIET)
ranktape_needs(simdjson_FOUND libsimdjson-dev)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
ranktape_needs(XXHASH_INCLUDE_DIR libxxhash-dev)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h)
ranktape_needs(HIGHWAY_INCLUDE_DIR libhwy-dev)
find_library(ZSTD_LIBRARY NAMES libzstd.a zstd)
ranktape_needs(ZSTD_LIBRARY libzstd-dev)
find_library(z_LIBRARY NAMES libz.a z)
ranktape_needs(z_LIBRARY zlib1g-dev)

# Shared, since the LGPL lets a user replace them.
find_library(LIBDW_LIBRARY libdw.so)
ranktape_needs(LIBDW_LIBRARY libdw-dev)
find_library(LIBELF_LIBRARY libelf.so)
ranktape_needs(LIBELF_LIBRARY libelf-dev)
set(LIBDW_LIBRARIES ${LIBDW_LIBRARY} ${LIBELF_LIBRARY} ${CMAKE_DL_LIBS})

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "ranktape needs libraries that are not installed. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${missing_packages}\n"
                      "If they are in a folder of your own, name it in CMAKE_PREFIX_PATH.")
endif()

if(RANKTAPE_TESTS)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
  find_package(benchmark REQUIRED)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  if(SKBUILD) # as ./dev does, so that checkouts in different folders share compiled objects
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Nvidia.cmake)
