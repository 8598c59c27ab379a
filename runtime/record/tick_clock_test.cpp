#include "runtime/record/tick_clock.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace ranktape::recorder {
namespace {

struct FakeTime {
  static std::uint64_t nanoseconds() {
    ++readings;
    return now_ns;
  }
  static std::uint64_t ticks() { return now_ticks; }

  static inline std::uint64_t now_ns = 1'700'000'000'000'000'000;
  static inline std::uint64_t now_ticks = 0;
  static inline int readings = 0;
};

// Asks once a microsecond, and returns the largest error.
std::int64_t run(TickClock<FakeTime>& clock, int microseconds, std::uint64_t ticks_per_us) {
  std::int64_t worst = 0;
  for (int step = 0; step < microseconds; ++step) {
    FakeTime::now_ns += 1000;
    FakeTime::now_ticks += ticks_per_us;
    const auto error = static_cast<std::int64_t>(clock.now_us() - FakeTime::now_ns / 1000);
    worst = std::max(worst, std::abs(error));
  }
  return worst;
}

TEST(TickClock, KeepsToTheWallClockAndSeldomReadsIt) {
  TickClock<FakeTime> clock;
  EXPECT_LE(run(clock, 1000, 2600), 1);
  FakeTime::readings = 0;
  EXPECT_LE(run(clock, 10'000, 2600), 1);
  EXPECT_LE(FakeTime::readings, 100);
}

TEST(TickClock, AnUpsetMisleadsForOneWindowAtMost) {
  constexpr int kWindowMicroseconds = 300;  // at the slowest rate here
  TickClock<FakeTime> clock;
  for (const std::int64_t step_ns : {3'600'000'000'000, -3'600'000'000'000, 5000L, 0L}) {
    for (const std::int64_t jump_ticks : {0L, 50'000L, -50'000L, -1'000'000'000L}) {
      for (const std::uint64_t ticks_per_us : {1000, 2600}) {
        FakeTime::now_ns += step_ns;
        FakeTime::now_ticks += jump_ticks;
        run(clock, kWindowMicroseconds + 50, ticks_per_us);
        ASSERT_LE(run(clock, 1000, ticks_per_us), 1) << step_ns << " " << jump_ticks;
      }
    }
  }
}

TEST(TickClock, DoesWithoutACounter) {
  TickClock<FakeTime> clock;
  FakeTime::now_ticks = 0;
  EXPECT_EQ(run(clock, 1000, 0), 0);
}

}  // namespace
}  // namespace ranktape::recorder
