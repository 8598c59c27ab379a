ranktape_library(
  replay_gpu
  SOURCES buffers.cpp child.cpp communication.cpp devices.cpp gpu_replay.cpp libraries.cpp
          payloads.cpp performer.cpp script.cpp
  USES sim fmt::fmt ${CMAKE_DL_LIBS})
target_link_libraries(replay_gpu PRIVATE nvidia_headers)

ranktape_test(replay_gpu_test SOURCES script_test.cpp USES replay_gpu)
