ranktape_library(replay_shrink SOURCES gist.cpp pieces.cpp shrink.cpp summary.cpp suspects.cpp
                 USES replay_cut)

ranktape_test(shrink_test SOURCES cuts_test.cpp shrink_test.cpp USES replay_shrink)
