ranktape_library(
  replay_cut
  SOURCES buffers.cpp excerpt.cpp omissions.cpp prefix.cpp ranks.cpp rosters.cpp rounds.cpp
          sizes.cpp
  USES check)
