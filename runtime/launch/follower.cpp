#include "runtime/launch/follower.hpp"

#include <algorithm>
#include <iostream>

#include "check/check.hpp"
#include "runtime/launch/trace_folder.hpp"
#include "traces/writer.hpp"

namespace ranktape {
namespace {

constexpr std::chrono::seconds kSettlingTime{4};
// Each check holds the whole trace in memory, which the job may need more.
constexpr std::size_t kEventsMax = 10'000'000;

}  // namespace

std::optional<Report> Follower::poll() {
  std::optional<Report> report;
  if (!has_given_up_) pace_.run_if_due([&] { report = check(); });
  if (!report) return std::nullopt;

  const auto error =
      std::find_if(report->findings.begin(), report->findings.end(), [](const Finding& finding) {
        return finding.severity == Severity::error && !finding.schedule;
      });
  if (error == report->findings.end()) {
    faulty_since_.reset();
    return std::nullopt;
  }
  if (!faulty_since_) faulty_since_ = Pace::Clock::now();
  const bool is_ripe = error->is_settled || Pace::Clock::now() - *faulty_since_ >= kSettlingTime;
  return is_ripe ? report : std::nullopt;
}

std::optional<Report> Follower::check() {
  CheckOptions options;
  if (hang_after_seconds_) {
    options.hang_limit = {now_us(), static_cast<std::uint64_t>(*hang_after_seconds_ * 1e6)};
  }
  try {
    const Trace trace = read_own_tapes(trace_);
    std::size_t events = 0;
    for (const Tape& tape : trace.tapes) events += tape.events.size();
    if (events > kEventsMax) {
      has_given_up_ = true;
      std::cerr << "ranktape: the trace is now too long to check while the job runs; recording "
                   "goes on\n";
    }
    return check_trace(trace, options);
  } catch (const std::exception&) {
    return std::nullopt;  // the final check reports it, and the job must not suffer meanwhile
  }
}

}  // namespace ranktape
