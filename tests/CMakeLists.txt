# Programs that the end-to-end tests run. They are built as a user's are: against the real
# libraries, with none of our code, and with the debug information that findings cite.
file(GLOB sources CONFIGURE_DEPENDS programs/*.cpp)
add_custom_target(test_programs)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(program_${name} ${source})
  target_compile_options(program_${name} PRIVATE -g -O0)
  target_include_directories(program_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(program_${name} PRIVATE ranktape_options nvidia_libraries ${CMAKE_DL_LIBS})
  set_target_properties(program_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY
                                                   ${CMAKE_CURRENT_BINARY_DIR}/programs)
  add_dependencies(test_programs program_${name})
endforeach()

# And those that nvcc builds. NVIDIA's wheels lack the unversioned names that it links by.
set(links ${CMAKE_CURRENT_BINARY_DIR}/links)
file(MAKE_DIRECTORY ${links} ${CMAKE_CURRENT_BINARY_DIR}/programs)
file(CREATE_LINK ${RANKTAPE_CUDART_LIBRARY} ${links}/libcudart.so SYMBOLIC)
file(CREATE_LINK ${RANKTAPE_NCCL_LIBRARY} ${links}/libnccl.so SYMBOLIC)
function(nvcc_program name source runtime)
  get_filename_component(cudart_folder ${RANKTAPE_CUDART_LIBRARY} DIRECTORY)
  get_filename_component(nccl_folder ${RANKTAPE_NCCL_LIBRARY} DIRECTORY)
  set(twins ${PROJECT_SOURCE_DIR}/runtime/virtual/include)
  add_custom_command(OUTPUT programs/${name}
    COMMAND ${RANKTAPE_NVCC} -cudart ${runtime} -g -std=c++20 -arch=compute_75
            -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler -I${RANKTAPE_NCCL_INCLUDE_DIR}
            -I${twins} -I${PROJECT_SOURCE_DIR} ${source} -o programs/${name} -L${links}
            -L${cuda_root}/lib -lnccl -Xlinker -rpath=${cudart_folder}:${nccl_folder}
    DEPENDS ${source} ${twins}/ranktape/twin.hpp programs/virtual_ranks.hpp
    VERBATIM)
  add_custom_target(program_${name} ALL DEPENDS programs/${name})
  add_dependencies(test_programs program_${name})
endfunction()
nvcc_program(native_cuda ${CMAKE_CURRENT_SOURCE_DIR}/programs/native_cuda.cu shared)
nvcc_program(average ${PROJECT_SOURCE_DIR}/examples/host_twin/average.cu shared)
nvcc_program(average_static ${PROJECT_SOURCE_DIR}/examples/host_twin/average.cu static)

# The virtual GPUs as PyTorch finds the real libraries (I1, I2): versioned, under their names, and
# needed by a module that is loaded RTLD_LOCAL. CUDA and NCCL share state, so they are one file.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/local_libraries)
file(GENERATE OUTPUT ${folder}/exports.map CONTENT "libcudart.so.13 { global: cuda*; __cuda*; };")
get_target_property(uses ranktape_virtual LINK_LIBRARIES)
add_library(virtual_versioned MODULE $<TARGET_OBJECTS:ranktape_virtual>)
target_link_libraries(virtual_versioned PRIVATE ${uses})
target_link_options(virtual_versioned PRIVATE LINKER:--version-script=${folder}/exports.map)
set_target_properties(virtual_versioned PROPERTIES OUTPUT_NAME cudart SUFFIX .so.13
                                                   LIBRARY_OUTPUT_DIRECTORY ${folder})
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK libcudart.so.13 ${folder}/libnccl.so.2 SYMBOLIC)

add_library(digest_module MODULE programs/virtual_digest.cpp)
target_compile_options(digest_module PRIVATE -g -O0)
target_include_directories(digest_module PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(digest_module PRIVATE ranktape_options nvidia_libraries)
set_target_properties(digest_module PROPERTIES CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY ${folder})
add_dependencies(test_programs virtual_versioned digest_module)

# Only for the linter: test_cmake_package.py builds the example, against an installation.
add_library(ring_example OBJECT EXCLUDE_FROM_ALL ../examples/ring_schedule/ring_test.cpp)
target_link_libraries(ring_example PRIVATE job_generators)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/gpu/CMakeLists.txt)
  add_subdirectory(gpu)
endif()
