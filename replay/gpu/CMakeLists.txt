ranktape_library(
  replay_gpu
  SOURCES buffers.cpp child.cpp communication.cpp contention.cpp crew.cpp delays.cpp devices.cpp
          launcher.cpp libraries.cpp pacer.cpp payloads.cpp performer.cpp predictions.cpp script.cpp
          seating.cpp steering.cpp supervisor.cpp
  USES sim kernels_replay fmt::fmt ${CMAKE_DL_LIBS})
target_link_libraries(replay_gpu PRIVATE nvidia_headers)

ranktape_test(replay_gpu_test SOURCES plan_test.cpp script_test.cpp USES replay_gpu)
