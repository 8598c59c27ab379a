# The devices and their memory: one half of libranktape_virtual.so.
add_library(virtual_device_headers INTERFACE)
target_include_directories(virtual_device_headers
                           INTERFACE ${PROJECT_BINARY_DIR}/include/runtime_virtual
                                     ${PROJECT_BINARY_DIR}/include/traces)
target_link_libraries(virtual_device_headers INTERFACE ranktape_options)

add_library(virtual_device_cuda12 OBJECT properties_cuda12.cpp)
target_link_libraries(virtual_device_cuda12 PRIVATE virtual_device_headers cuda12_headers)

# dlopen returns a loaded library of the wanted soname before it searches. The preloaded library
# takes the driver's soname and brings along one with NVML's, so neither real one is ever opened.
add_library(virtual_nvml SHARED nvml.cpp)
target_link_libraries(virtual_nvml PRIVATE virtual_device_headers)
target_link_options(virtual_nvml PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
set_target_properties(
  virtual_nvml
  PROPERTIES OUTPUT_NAME nvidia-ml
             SUFFIX .so.1
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${RANKTAPE_PARTS_DIR}/driver)
install(TARGETS virtual_nvml LIBRARY DESTINATION ${RANKTAPE_PARTS_DIR}/driver)

# For unsupported.cpp: each function that either runtime declares, and each of its other names.
set(refusals "")
foreach(folder ${RANKTAPE_CUDA12_INCLUDE_DIR} ${RANKTAPE_CUDA_INCLUDE_DIR})
  file(READ ${folder}/cuda_runtime_api.h header)
  string(REGEX MATCHALL "cudaError_t +CUDARTAPI +cuda[A-Za-z0-9_]+" functions "${header}")
  list(TRANSFORM functions REPLACE ".* (.+)" "REFUSE(\\1, \\1)")
  string(REGEX MATCHALL "API_PT(SZ|DS)\\(cuda[A-Za-z0-9_]+" twins "${header}")
  list(TRANSFORM twins REPLACE "API_PTSZ\\((.+)" "REFUSE(\\1_ptsz, \\1)")
  list(TRANSFORM twins REPLACE "API_PTDS\\((.+)" "REFUSE(\\1_ptds, \\1)")
  list(APPEND refusals ${functions} ${twins})
endforeach()
list(FILTER refusals EXCLUDE REGEX "_pt..\\)$")
list(REMOVE_DUPLICATES refusals)
list(JOIN refusals "\n" refusals)
file(CONFIGURE OUTPUT runtime_functions.inc CONTENT "${refusals}\n")
set_source_files_properties(unsupported.cpp PROPERTIES INCLUDE_DIRECTORIES
                                                       ${CMAKE_CURRENT_BINARY_DIR})

add_library(virtual_device OBJECT cupti.cpp devices.cpp driver.cpp errors.cpp kernels.cpp
                                  memory.cpp properties.cpp unsupported.cpp visibility.cpp)
target_sources(virtual_device INTERFACE $<TARGET_OBJECTS:virtual_device_cuda12>)
target_link_libraries(virtual_device PUBLIC virtual_device_headers nvidia_headers ${CMAKE_DL_LIBS})
target_link_libraries(virtual_device INTERFACE -Wl,--push-state,--no-as-needed virtual_nvml
                                               -Wl,--pop-state)
# An RPATH, unlike a RUNPATH, wins over LD_LIBRARY_PATH, which in containers holds the real driver.
target_link_options(virtual_device INTERFACE LINKER:-soname,libcuda.so.1 LINKER:--disable-new-dtags)
cmake_language(
  DEFER DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/..
  CALL set_target_properties ranktape_virtual PROPERTIES NO_SONAME ON BUILD_WITH_INSTALL_RPATH ON
       INSTALL_RPATH $ORIGIN/driver)

ranktape_test(virtual_device_test SOURCES visibility_test.cpp visibility.cpp
              USES virtual_device_headers)
