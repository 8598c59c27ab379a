ranktape_library(
  sim
  SOURCES calls.cpp communicators.cpp graph.cpp host.cpp machine.cpp meetings.cpp playback.cpp
          process.cpp schedule.cpp schedulers.cpp standstill.cpp streams.cpp
  USES traces_events)

ranktape_test(sim_test SOURCES machine_test.cpp matching_test.cpp ordering_test.cpp USES sim)
