ranktape_library(
  sim
  SOURCES calls.cpp communicators.cpp graph.cpp happens_before.cpp host.cpp machine.cpp meetings.cpp
          playback.cpp process.cpp races.cpp regions.cpp schedule.cpp schedulers.cpp
          shadow_memory.cpp standstill.cpp streams.cpp
  USES traces_events)

ranktape_test(sim_test SOURCES containers_test.cpp machine_test.cpp matching_test.cpp
                               ordering_test.cpp USES sim)
