add_subdirectory(cut)
add_subdirectory(gpu)
add_subdirectory(reproducer)
add_subdirectory(shrink)

ranktape_library(replay SOURCES on_gpus.cpp on_gpus_report.cpp simulated.cpp USES check replay_gpu)
target_sources(replay PRIVATE machine_run.cpp schedule_space.cpp)
ranktape_test(exploration_test SOURCES exploration_test.cpp USES replay)
