ranktape_library(replay_reproducer SOURCES helpers.cpp memory.cpp process.cpp reproducer.cpp
                                          stand_ins.cpp
                 USES replay_cut replay_gpu)
