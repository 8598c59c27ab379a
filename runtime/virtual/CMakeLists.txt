ranktape_library(virtual_system SOURCES system.cpp USES traces_events)

# The launcher's end.
ranktape_library(coordinator SOURCES arena.cpp coordinator.cpp dispatcher.cpp
                 USES virtual_system sim)

# The job's end: device/ has the GPUs and their memory, and rank/ all that is ordered on them.
add_subdirectory(device)
ranktape_library(virtual_connection SOURCES rank/connection.cpp rank/transfer.cpp
                 USES virtual_system kernels kernels_fingerprint sim)
ranktape_preload(
  ranktape_virtual
  EXPORTS exports.map
  SOURCES rank/capture.cpp
          rank/context.cpp
          rank/cuda_copies.cpp
          rank/cuda_events.cpp
          rank/cuda_graphs.cpp
          rank/cuda_streams.cpp
          rank/driver_kernels.cpp
          rank/injection.cpp
          rank/nccl_calls.cpp
          rank/nccl_communicators.cpp
          rank/nccl_library.cpp
          rank/pools.cpp
          rank/queries.cpp
          rank/runtime_kernels.cpp
          rank/streams.cpp
          rank/user_objects.cpp
  USES virtual_device virtual_connection nvidia_headers)
target_include_directories(ranktape_virtual PRIVATE include)
install(DIRECTORY include/ DESTINATION include)

ranktape_test(coordinator_test SOURCES arena_test.cpp coordinator_test.cpp dispatcher_test.cpp
              USES coordinator virtual_connection)
