# Unlike the programs of tests/programs, it is built from our code. It lands beside them, so that
# the GPU kit carries it.
add_executable(program_replay_kernels replay_kernels.cpp)
target_compile_options(program_replay_kernels PRIVATE -O0)
target_link_libraries(program_replay_kernels PRIVATE replay_gpu nvidia_headers)
set_target_properties(
  program_replay_kernels PROPERTIES OUTPUT_NAME replay_kernels
                                    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/programs)
add_dependencies(test_programs program_replay_kernels)
