#include "runtime/record/light_mutex.hpp"

#include <gtest/gtest.h>

#include <array>
#include <mutex>
#include <thread>

namespace ranktape::recorder {
namespace {

TEST(LightMutex, LetsInOneThreadAtATimeAndEachInTheEnd) {
  constexpr int kThreads = 4;
  constexpr int kTurns = 500;
  LightMutex mutex;
  int count = 0;
  {
    std::array<std::jthread, kThreads> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int turn = 0; turn < kTurns; ++turn) {
          const std::lock_guard lock(mutex);
          const int seen = count;
          if (turn % 50 == 0) usleep(100);  // so that the others come, and fall asleep
          count = seen + 1;
        }
      });
    }
  }
  EXPECT_EQ(count, kThreads * kTurns);
  EXPECT_TRUE(mutex.try_lock());
  EXPECT_FALSE(mutex.try_lock());
}

}  // namespace
}  // namespace ranktape::recorder
