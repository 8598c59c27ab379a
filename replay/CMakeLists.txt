add_subdirectory(gpu)

ranktape_library(replay SOURCES on_gpus.cpp simulated.cpp USES check replay_gpu)
