#include "runtime/launch/follower.hpp"

#include <algorithm>
#include <iostream>
#include <utility>

#include "runtime/launch/trace_folder.hpp"
#include "traces/writer.hpp"

namespace ranktape {
namespace {

using namespace std::chrono_literals;

// When all ranks stand: time for a send that NCCL buffers to finish, and for the first sightings.
constexpr auto kRestingTime = 1s;
constexpr auto kTellingTime = 1s;
constexpr auto kSettlingTime = 4s;

std::size_t events_in(const Trace& trace) {
  std::size_t events = 0;
  for (const Tape& tape : trace.tapes) events += tape.events.size() + (tape.loss.empty() ? 1 : 0);
  return events;
}

bool is_certain_error(const Finding& finding) {
  return finding.severity == Severity::error && !finding.schedule;
}

}  // namespace

std::string first_news(const Report& report) {
  const Finding& first = report.findings.front();
  return "found " + first.code + ": " + first.message +
         (first.may_mend ? "; the report follows unless they agree again in a few seconds"
                         : "; the report follows once the other ranks have caught up");
}

std::optional<Report> Follower::poll() {
  const auto check_once = [&] {
    is_hurried_ = false;
    if (!has_given_up_) check();
  };
  const bool is_calm = !faulty_since_ && !hang_after_seconds_;
  const Pace::Clock::duration leisure = is_calm ? leisure_ : 0s;
  pace_.run_if_due(check_once, leisure);
  if (is_hurried_) hurried_pace_.run_if_due(check_once, leisure);
  return judge();
}

std::optional<Report> Follower::judge() {
  if (!report_) return std::nullopt;
  const auto error =
      std::find_if(report_->findings.begin(), report_->findings.end(), is_certain_error);
  if (error == report_->findings.end()) {
    faulty_since_.reset();
    return std::nullopt;
  }
  if (!faulty_since_) faulty_since_ = checked_at_;
  // Only a check that found the error again counts as time passed.
  const auto age = checked_at_ - *faulty_since_;
  has_settled_ = error->is_settled ||
                 age >= (report_->is_at_rest && !error->may_mend ? kRestingTime : kSettlingTime);
  if (!has_settled_ && Pace::Clock::now() - *faulty_since_ >= kTellingTime && age < kTellingTime)
    hurry();
  return has_settled_ || age >= kTellingTime ? report_ : std::nullopt;
}

bool Follower::is_hang() const {
  if (!hang_after_seconds_ || reading_ == nullptr || !report_) return false;
  const auto errors_in = [](const Report& report) {
    return std::count_if(report.findings.begin(), report.findings.end(), is_certain_error);
  };
  return errors_in(check_trace(*reading_, {.looks_for_escapes = false})) < errors_in(*report_);
}

std::optional<CheckOptions::HangLimit> Follower::hang_limit_now() const {
  if (!hang_after_seconds_) return std::nullopt;
  return CheckOptions::HangLimit{now_us(), static_cast<std::uint64_t>(*hang_after_seconds_ * 1e6)};
}

void Follower::check() {
  checked_at_ = Pace::Clock::now();
  const CheckOptions options{.looks_for_escapes = false, .hang_limit = hang_limit_now()};
  reading_ = nullptr;
  try {
    reader_ ? check_whole(options) : check_in_parts(options);
  } catch (const TooLong&) {
    has_given_up_ = true;
    report_.reset();
    std::cerr << "ranktape: the ranks never all catch up with each other, and the trace is now too "
                 "long to check while the job runs; recording goes on\n";
  } catch (const std::exception&) {
    report_.reset();  // the final check reports it, and the job must not suffer meanwhile
  }
}

void Follower::check_whole(const CheckOptions& options) {
  const Trace& trace = reader_->read(own_tapes(trace_));
  const std::size_t events = events_in(trace);
  if (events > CheckBudget{}.whole) {
    reader_.reset();
    return check_in_parts(options);
  }
  reading_ = &trace;
  if (std::exchange(events_, events) == events && report_ && !options.hang_limit) return;
  report_ = check_trace(trace, options);
}

void Follower::check_in_parts(const CheckOptions& options) {
  report_ = long_check_.run(find_tapes_among(own_tapes(trace_)), options);
  reading_ = &long_check_.trace();
  if (long_check_.events() <= CheckBudget{}.whole / 2) reader_.emplace();
}

}  // namespace ranktape
