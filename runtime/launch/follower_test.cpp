#include "runtime/launch/follower.hpp"

#include <gtest/gtest.h>

namespace ranktape {
namespace {

using namespace std::chrono_literals;

TEST(Pace, LeisureSparesACoreButNeverDelaysBeyondItself) {
  const Pace pace(250ms);
  EXPECT_EQ(pace.pause_after(1ms, 3s), 250ms);
  EXPECT_EQ(pace.pause_after(20ms, 0s), 250ms);
  EXPECT_EQ(pace.pause_after(20ms, 3s), 1980ms);
  EXPECT_EQ(pace.pause_after(100ms, 0s), 900ms);
  EXPECT_EQ(pace.pause_after(100ms, 3s), 3s);
  EXPECT_EQ(pace.pause_after(1s, 3s), 9s);
}

TEST(Pace, RunsAtOnceAndThenPauses) {
  Pace pace(1h);
  int runs = 0;
  for (int turn = 0; turn < 3; ++turn) pace.run_if_due([&] { ++runs; });
  EXPECT_EQ(runs, 1);
}

}  // namespace
}  // namespace ranktape
