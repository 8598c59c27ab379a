# GCC ships libbacktrace, with its header among the compiler's own.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc
                OUTPUT_STRIP_TRAILING_WHITESPACE)
get_filename_component(gcc_folder ${libgcc} DIRECTORY)
find_library(BACKTRACE_LIBRARY libbacktrace.a HINTS ${gcc_folder} REQUIRED)
find_path(BACKTRACE_INCLUDE_DIR backtrace.h HINTS ${gcc_folder}/include REQUIRED)

ranktape_preload(ranktape_record EXPORTS exports.map
  SOURCES accesses.cpp adapter_api.cpp adapter_api_models.cpp
          communicators.cpp completion.cpp cuda_copy_hooks.cpp cuda_order_hooks.cpp
          cuda_work_hooks.cpp fingerprint_devices.cpp fingerprint_gpu.cpp fingerprints.cpp
          cuda_graph_hooks.cpp cuda_memory_hooks.cpp graph_capture.cpp graph_launch.cpp
          handle_lookups.cpp
          hook.cpp modules.cpp native_caller.cpp nccl_call_hooks.cpp
          nccl_comm_hooks.cpp own_calls.cpp provider.cpp recorder.cpp recorder_exit.cpp streams.cpp
          thread_work.cpp
  USES traces_writer kernels_fingerprint nvidia_headers ${BACKTRACE_LIBRARY})
# Last in the search, so that Clang's tools keep their own compiler headers.
target_compile_options(ranktape_record PRIVATE -idirafter${BACKTRACE_INCLUDE_DIR})
# It is always loaded at start-up, so its thread-local data needs no call into the loader.
target_compile_options(ranktape_record PRIVATE -ftls-model=initial-exec)
# An NCCL call passes through a dozen short functions of these files.
set_source_files_properties(
  hook.cpp native_caller.cpp nccl_call_hooks.cpp own_calls.cpp provider.cpp recorder.cpp streams.cpp
  thread_work.cpp
  PROPERTIES COMPILE_OPTIONS $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-flto=auto>)

if(RANKTAPE_TESTS)
  add_subdirectory(testing)
  ranktape_test(record_hooks_test
    SOURCES cuda_hooks_test.cpp fingerprints_test.cpp forwarding_test.cpp nccl_hooks_test.cpp
            light_mutex_test.cpp testing/job.cpp tick_clock_test.cpp
    USES traces fmt::fmt)
  target_compile_definitions(record_hooks_test PRIVATE RECORDER="$<TARGET_FILE:ranktape_record>"
                             TEST_PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}/testing")
  add_dependencies(record_hooks_test ranktape_record record_test_programs)
  # The recorder is linked ahead of the libraries that it forwards to, as if it were preloaded.
  ranktape_test(survival_test SOURCES survival_test.cpp USES traces nvidia_headers)
  target_link_options(survival_test PRIVATE LINKER:--no-as-needed)
  target_link_libraries(survival_test PRIVATE $<TARGET_FILE:ranktape_record> mock_cuda_13 mock_nccl)
endif()
