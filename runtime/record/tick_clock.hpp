// The wall clock, at half the cost: for 100 microseconds or so after each reading, the time comes
// from the processor's tick counter.
#pragma once

#include <cmath>
#include <cstdint>
#include <ctime>

namespace ranktape::recorder {

struct SystemTime {
  static std::uint64_t nanoseconds() {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
  }

  static std::uint64_t ticks() {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;  // never trusted
#endif
  }
};

// Not thread-safe. The counter is trusted only while its last two rates agree, so one that jumps
// or changes speed, and a clock that is set, mislead for one window at most.
template <class Source = SystemTime>
class TickClock {
 public:
  static constexpr std::uint64_t kWindowTicks = 1 << 18;

  std::uint64_t now_us() {
    const std::uint64_t ticks = Source::ticks();
    const std::uint64_t since = ticks - ticks_;
    if (since >= kWindowTicks) return read_anew(ticks) / 1000;
    if (!is_trusted_) return Source::nanoseconds() / 1000;
    return whole_us_ + ((fraction_us_ + since * tick_us_) >> kFractionBits);
  }

 private:
  static constexpr unsigned kFractionBits = 32;

  [[gnu::noinline]] std::uint64_t read_anew(std::uint64_t ticks) {
    constexpr double kTolerance = 0.002;
    const std::uint64_t nanoseconds = Source::nanoseconds();
    const bool was_interrupted = Source::ticks() - ticks > kWindowTicks / 128;
    const double rate =
        static_cast<double>(nanoseconds - nanoseconds_) / static_cast<double>(ticks - ticks_);
    is_trusted_ = !was_interrupted && std::abs(rate - rate_) < kTolerance * rate;
    rate_ = rate;
    ticks_ = ticks;
    whole_us_ = nanoseconds / 1000;
    fraction_us_ = (nanoseconds % 1000 << kFractionBits) / 1000;
    if (is_trusted_) tick_us_ = static_cast<std::uint64_t>(rate * (1ULL << kFractionBits) / 1000);
    return nanoseconds_ = nanoseconds;
  }

  std::uint64_t ticks_ = 0;
  std::uint64_t nanoseconds_ = 0;
  double rate_ = 0;  // nanoseconds a tick
  bool is_trusted_ = false;
  // The same in fixed point, which is quicker.
  std::uint64_t whole_us_ = 0;
  std::uint64_t fraction_us_ = 0;
  std::uint64_t tick_us_ = 0;
};

}  // namespace ranktape::recorder
