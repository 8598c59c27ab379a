# The programs and libraries that the recorder's tests run under LD_PRELOAD.
add_custom_target(record_test_programs)

function(record_test_part name)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ranktape_options ${ARGN} ${CMAKE_DL_LIBS})
  add_dependencies(record_test_programs ${name})
endfunction()

# Each mock has a folder of its own, so that nothing finds one in place of a real library.
function(record_mock name source file version)
  add_library(${name} SHARED ${source})
  record_test_part(${name} nvidia_headers)
  target_compile_definitions(${name} PRIVATE MOCK_VERSION=${version})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name} CXX_VISIBILITY_PRESET default)
  if(ARGN)
    file(GENERATE OUTPUT ${name}.map CONTENT "${ARGN} { global: *cuda*; };")
    target_link_options(${name} PRIVATE
                        LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  endif()
endfunction()

record_mock(mock_cuda_13 mock_cuda.cpp libcudart.so.13 13000 libcudart.so.13)
record_mock(mock_cuda_12 mock_cuda.cpp libcudart.so.12 12080 libcudart.so.12)
record_mock(mock_cuda_hashed mock_cuda.cpp libcudart-1a2b.so.12 12040 libcudart.so.12)
record_mock(mock_cuda_unversioned mock_cuda.cpp libpreloaded.so 99000)
record_mock(mock_driver mock_driver.cpp libcuda.so.1 13000)
record_mock(mock_nccl mock_nccl.cpp libnccl.so.2 23000)
record_mock(mock_nccl_hashed mock_nccl.cpp libnccl-3c4d.so.2 22100)

function(record_plugin name)
  add_library(${name} MODULE plugin.cpp)
  record_test_part(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -g0)
  target_link_options(${name} PRIVATE LINKER:--strip-debug)
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

record_plugin(plugin_13 mock_cuda_13 mock_nccl)
record_plugin(plugin_12 mock_cuda_12 mock_nccl)
record_plugin(plugin_hashed mock_cuda_hashed mock_nccl_hashed)
record_plugin(plugin_real nvidia_libraries)
target_compile_definitions(plugin_real PRIVATE SENDS_ON_NULL)

function(record_program name)
  add_executable(record_${name} ${name}.cpp)
  record_test_part(record_${name} ${ARGN})
  target_compile_options(record_${name} PRIVATE -g)
  set_target_properties(record_${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

record_program(loader)
record_program(without_runtime nvidia_headers mock_nccl)
# The same with a real static runtime, and a shared one that something else has brought.
get_filename_component(cudart_folder ${RANKTAPE_CUDART_LIBRARY} DIRECTORY)
add_executable(with_static_runtime without_runtime.cpp)
record_test_part(with_static_runtime nvidia_headers -Wl,-u,cudaMalloc,--no-as-needed
                 ${cudart_folder}/libcudart_static.a mock_nccl mock_cuda_13)
record_program(real_scenarios nvidia_libraries)
record_program(cuda_scenarios nvidia_headers mock_cuda_13)
record_program(nccl_scenarios nvidia_headers mock_cuda_13 mock_nccl)
record_program(fingerprint_scenarios nvidia_headers mock_cuda_13 mock_nccl mock_driver)
