// Checks a trace again and again while its job runs.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "check/report.hpp"

namespace ranktape {

// Spaces out a chore, so that it takes at most a tenth of a core however long it grows.
class Pace {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Pace(Clock::duration interval_min) : interval_min_(interval_min) {}

  template <class Chore>
  void run_if_due(const Chore& chore) {
    const Clock::time_point begin = Clock::now();
    if (begin < due_) return;
    const std::clock_t cpu_before = std::clock();
    chore();
    const std::chrono::microseconds cpu(std::clock() - cpu_before);
    due_ = Clock::now() + std::max<Clock::duration>(interval_min_, cpu * 9);
  }

  void hurry() { due_ = {}; }

 private:
  Clock::duration interval_min_;
  Clock::time_point due_;
};

class Follower {
 public:
  Follower(std::filesystem::path trace, std::optional<double> hang_after_seconds)
      : trace_(std::move(trace)), hang_after_seconds_(hang_after_seconds) {}

  // Checks if that is due. Returns a report once it holds an error that is certain, and for which
  // the ranks that are still on their way have had time to arrive.
  std::optional<Report> poll();

  // There is reason to expect a fault.
  void hurry() { pace_.hurry(); }

 private:
  std::optional<Report> check();

  std::filesystem::path trace_;
  std::optional<double> hang_after_seconds_;
  Pace pace_{std::chrono::milliseconds(250)};
  std::optional<Pace::Clock::time_point> faulty_since_;
  bool has_given_up_ = false;
};

}  // namespace ranktape
