# Headers of CUDA and NCCL, and nvcc. The product links neither library: it loads them at run time.
# Each RANKTAPE_* path below is a cache variable, so -D overrides the search.

set(RANKTAPE_VENV ${PROJECT_SOURCE_DIR}/.venv CACHE PATH "Where ./dev setup put NVIDIA's wheels")
file(GLOB site_packages ${RANKTAPE_VENV}/lib/python3*/site-packages)

# The number that `header` defines `macro` as, or 0.
function(ranktape_read_version result header macro)
  set(${result} 0 PARENT_SCOPE)
  if(EXISTS ${header})
    file(STRINGS ${header} line REGEX "^#define +${macro} +[0-9]+")
    if(line MATCHES "([0-9]+)")
      set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
    endif()
  endif()
endfunction()

# ranktape_find_headers(VARIABLE WHAT text HEADER name MACRO name FROM n BELOW n IN folders...)
# Picks the first folder whose header has a version in that range. Machines often hold several.
function(ranktape_find_headers variable)
  cmake_parse_arguments(ARG "" "WHAT;HEADER;MACRO;FROM;BELOW" "IN" ${ARGN})
  if(EXISTS "${${variable}}")
    set(ARG_IN ${${variable}})
  endif()
  set(rejected "")
  foreach(folder ${ARG_IN})
    ranktape_read_version(version ${folder}/${ARG_HEADER} ${ARG_MACRO})
    if(version GREATER_EQUAL ARG_FROM AND version LESS ARG_BELOW)
      set(${variable} ${folder} CACHE PATH "${ARG_WHAT}" FORCE)
      return()
    elseif(version)
      string(APPEND rejected "\n  ${folder}: ${ARG_MACRO} is ${version}")
    else()
      string(APPEND rejected "\n  ${folder}: no ${ARG_HEADER}")
    endif()
  endforeach()
  message(FATAL_ERROR "Cannot find ${ARG_WHAT}. Run ./dev setup, or set ${variable}.${rejected}")
endfunction()

# ranktape_find_file(VARIABLE NAME folders...)
function(ranktape_find_file variable name)
  if(NOT EXISTS "${${variable}}")
    unset(${variable} CACHE)
  endif()
  find_file(${variable} ${name} PATHS ${ARGN} NO_DEFAULT_PATH)
  if(NOT ${variable})
    message(FATAL_ERROR "Cannot find ${name}. Run ./dev setup, or set ${variable}.")
  endif()
endfunction()

# The folders `suffix` of the wheels under ARGN, and of those that pip provides to a wheel build.
function(ranktape_in_wheels result suffix)
  set(folders ${ARGN} ${CMAKE_PREFIX_PATH})
  list(TRANSFORM folders APPEND /nvidia/${suffix})
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

# CUDA 13: a toolkit, or else the wheels. tools/setup.sh looks for a toolkit in the same places.
if(DEFINED ENV{RANKTAPE_TOOLKITS})
  string(REPLACE ":" ";" toolkits "$ENV{RANKTAPE_TOOLKITS}")
else()
  find_program(nvcc_on_path nvcc PATHS ENV PATH NO_DEFAULT_PATH NO_CACHE)
  set(toolkits $ENV{CUDA_HOME})
  if(nvcc_on_path)
    file(REAL_PATH ${nvcc_on_path} nvcc_on_path)
    get_filename_component(toolkit ${nvcc_on_path}/../.. ABSOLUTE)
    list(APPEND toolkits ${toolkit})
  endif()
  list(APPEND toolkits /usr/local/cuda)
endif()
set(cuda13_folders "")
foreach(toolkit ${toolkits})
  if(EXISTS ${toolkit}/bin/nvcc)
    list(APPEND cuda13_folders ${toolkit}/include)
  endif()
endforeach()
ranktape_in_wheels(folders cu13/include ${RANKTAPE_VENV}/cuda13)
ranktape_find_headers(
  RANKTAPE_CUDA_INCLUDE_DIR WHAT "the headers of CUDA 13"
  HEADER cuda_runtime_api.h MACRO CUDART_VERSION FROM 13000 BELOW 14000
  IN ${cuda13_folders} ${folders})
get_filename_component(cuda_root ${RANKTAPE_CUDA_INCLUDE_DIR} DIRECTORY)
ranktape_find_file(RANKTAPE_NVCC nvcc ${cuda_root}/bin)
ranktape_find_file(RANKTAPE_PTXAS ptxas ${cuda_root}/bin)

ranktape_in_wheels(folders cuda_runtime/include ${RANKTAPE_VENV}/cuda12)
ranktape_find_headers(
  RANKTAPE_CUDA12_INCLUDE_DIR WHAT "the runtime headers of CUDA 12"
  HEADER cuda_runtime_api.h MACRO CUDART_VERSION FROM 12000 BELOW 13000 IN ${folders})

# The interposer defines every call of the newest NCCL that it supports (I7).
ranktape_in_wheels(folders nccl/include ${site_packages})
ranktape_find_headers(
  RANKTAPE_NCCL_INCLUDE_DIR WHAT "the header of NCCL 2.32 or later"
  HEADER nccl.h MACRO NCCL_VERSION_CODE FROM 23200 BELOW 30000
  IN ${folders} ${RANKTAPE_CUDA_INCLUDE_DIR} /usr/include)
get_filename_component(nccl_root ${RANKTAPE_NCCL_INCLUDE_DIR} DIRECTORY)

# NCCL's folder comes first, since a toolkit may hold an older nccl.h.
add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${RANKTAPE_NCCL_INCLUDE_DIR}
                                                           ${RANKTAPE_CUDA_INCLUDE_DIR})

# CUDA 12's runtime wheel lacks crt/, so CUDA 13's stands in.
add_library(cuda12_headers INTERFACE)
target_include_directories(cuda12_headers SYSTEM INTERFACE ${RANKTAPE_CUDA12_INCLUDE_DIR})
target_compile_options(cuda12_headers INTERFACE -idirafter ${RANKTAPE_CUDA_INCLUDE_DIR})

# For test programs, which link the real libraries as a user's program does.
if(RANKTAPE_TESTS)
  ranktape_in_wheels(folders cu13/lib ${site_packages})
  ranktape_find_file(RANKTAPE_CUDART_LIBRARY libcudart.so.13 ${folders} ${cuda_root}/lib64
                     ${cuda_root}/lib)
  ranktape_find_file(RANKTAPE_NCCL_LIBRARY libnccl.so.2 ${nccl_root}/lib
                     ${nccl_root}/lib/${CMAKE_LIBRARY_ARCHITECTURE})
  add_library(nvidia_libraries INTERFACE)
  target_link_libraries(nvidia_libraries INTERFACE nvidia_headers ${RANKTAPE_CUDART_LIBRARY}
                                                   ${RANKTAPE_NCCL_LIBRARY})
endif()
