ranktape_library(
  sim
  SOURCES calls.cpp communicators.cpp graph.cpp host.cpp machine.cpp meetings.cpp playback.cpp
          process.cpp schedule.cpp standstill.cpp streams.cpp
  USES traces_events)
