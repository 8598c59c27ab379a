add_executable(core_benchmark core_benchmark.cpp)
target_link_libraries(core_benchmark PRIVATE sim traces_writer benchmark::benchmark)

add_executable(fingerprint_benchmark fingerprint_benchmark.cpp)
target_link_libraries(fingerprint_benchmark PRIVATE kernels_fingerprint traces_events
                                                    benchmark::benchmark ${CMAKE_DL_LIBS})

add_executable(reduce_benchmark reduce_benchmark.cpp)
target_link_libraries(reduce_benchmark PRIVATE kernels benchmark::benchmark)

add_executable(shrink_benchmark shrink_benchmark.cpp)
target_link_libraries(shrink_benchmark PRIVATE replay_shrink benchmark::benchmark)

foreach(library nccl cudart)
  add_library(null_${library} SHARED null/${library}.cpp)
  target_link_libraries(null_${library} PRIVATE nvidia_headers)
  set_target_properties(null_${library} PROPERTIES OUTPUT_NAME ${library}-null
                                                   CXX_VISIBILITY_PRESET default)
endforeach()
add_executable(interposer_benchmark interposer_benchmark.cpp)
target_include_directories(interposer_benchmark PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(interposer_benchmark PRIVATE NULL_CUDART="$<TARGET_FILE:null_cudart>")
target_link_options(interposer_benchmark PRIVATE LINKER:--no-as-needed)
target_link_libraries(interposer_benchmark PRIVATE ranktape_record null_nccl nvidia_headers
                                                   benchmark::benchmark ${CMAKE_DL_LIBS})
add_dependencies(interposer_benchmark null_cudart)

add_executable(device_benchmark device_benchmark.cpp)
target_link_libraries(device_benchmark PRIVATE replay_gpu kernels_fingerprint nvidia_headers
                                               benchmark::benchmark)
