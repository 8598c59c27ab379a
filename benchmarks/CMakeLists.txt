add_executable(core_benchmark core_benchmark.cpp)
target_link_libraries(core_benchmark PRIVATE sim traces_writer benchmark::benchmark)
