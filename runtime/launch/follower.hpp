// Checks a trace again and again while its job runs.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>

#include "check/long_check.hpp"
#include "traces/reader.hpp"

namespace ranktape {

// Spaces out a chore, so that it takes at most a tenth of a core however long it grows.
class Pace {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Pace(Clock::duration interval_min) : interval_min_(interval_min) {}

  // The pause after a run of that cost. Where `leisure` allows, the chore takes only a hundredth.
  Clock::duration pause_after(Clock::duration cpu, Clock::duration leisure) const {
    return std::max({interval_min_, cpu * 9, std::min(cpu * 99, leisure)});
  }

  template <class Chore>
  void run_if_due(const Chore& chore, Clock::duration leisure = {}) {
    if (Clock::now() < ended_at_ + pause_after(cpu_, leisure)) return;
    const std::clock_t cpu_before = std::clock();
    chore();
    cpu_ = std::chrono::microseconds(std::clock() - cpu_before);
    ended_at_ = Clock::now();
  }

 private:
  Clock::duration interval_min_;
  Clock::duration cpu_{};
  Clock::time_point ended_at_ = Clock::time_point::min();
};

// One line about a report that has not settled.
std::string first_news(const Report& report);

class Follower {
 public:
  Follower(std::filesystem::path trace, std::optional<double> hang_after_seconds)
      : trace_(std::move(trace)), hang_after_seconds_(hang_after_seconds) {}

  // Checks if that is due. Returns a report once it holds an error that is certain, after a moment
  // in which other ranks can arrive.
  std::optional<Report> poll();

  // Whether waiting any longer is unlikely to change the report that `poll` returned.
  bool has_settled() const { return has_settled_; }

  // Whether that report's error rests on --hang-after. The tapes alone do not show it.
  bool is_hang() const;

  // What --hang-after means for a check at this moment.
  std::optional<CheckOptions::HangLimit> hang_limit_now() const;

  // There is reason to expect a fault. Heeded at once, within another tenth of a core.
  void hurry() { is_hurried_ = true; }

  // How long a costly check may be put off, to spare the job, while the tapes show nothing amiss.
  void set_leisure(Pace::Clock::duration leisure) { leisure_ = leisure; }

  // The latest report, if its tapes were read at or after that time.
  const Report* report_since(Pace::Clock::time_point time) const {
    return report_ && checked_at_ >= time ? &*report_ : nullptr;
  }

  // The latest reading, if there is one: of a long trace, only parts. Valid until the next `poll`.
  const Trace* trace() const { return reading_; }

 private:
  void check();
  void check_whole(const CheckOptions& options);
  void check_in_parts(const CheckOptions& options);
  std::optional<Report> judge();

  std::filesystem::path trace_;
  std::optional<double> hang_after_seconds_;
  std::optional<GrowingTrace> reader_;          // while the trace is known to be short
  LongCheck long_check_{{.most = 10'000'000}};  // the job may need the memory more
  bool has_given_up_ = false;
  const Trace* reading_ = nullptr;
  std::size_t events_ = 0;
  std::optional<Report> report_;
  Pace::Clock::time_point checked_at_;
  Pace pace_{std::chrono::milliseconds(250)};
  Pace hurried_pace_{std::chrono::milliseconds(100)};
  bool is_hurried_ = false;
  Pace::Clock::duration leisure_{};
  std::optional<Pace::Clock::time_point> faulty_since_;
  bool has_settled_ = false;
};

}  // namespace ranktape
