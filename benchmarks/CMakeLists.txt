add_executable(core_benchmark core_benchmark.cpp)
target_link_libraries(core_benchmark PRIVATE sim traces_writer benchmark::benchmark)

add_executable(fingerprint_benchmark fingerprint_benchmark.cpp)
target_link_libraries(fingerprint_benchmark PRIVATE kernels_fingerprint traces_events
                                                    benchmark::benchmark ${CMAKE_DL_LIBS})

add_executable(reduce_benchmark reduce_benchmark.cpp)
target_link_libraries(reduce_benchmark PRIVATE kernels benchmark::benchmark)

add_executable(shrink_benchmark shrink_benchmark.cpp)
target_link_libraries(shrink_benchmark PRIVATE replay_shrink benchmark::benchmark)
