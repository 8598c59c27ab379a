#include "runtime/launch/watch.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "check/long_check.hpp"
#include "check/status.hpp"
#include "runtime/launch/follower.hpp"
#include "runtime/launch/process_tree.hpp"
#include "runtime/launch/status_display.hpp"
#include "runtime/launch/trace_folder.hpp"
#include "traces/reader.hpp"
#include "traces/segment_file.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTick = 50ms;
constexpr auto kRefresh = 500ms;
// For tapes that are still being copied, and for launchers that start late.
constexpr std::chrono::microseconds kEndGrace = 5s;

std::uint64_t last_event_us(const Trace& trace) {
  std::uint64_t last_us = 0;
  for (const Tape& tape : trace.tapes) {
    last_us =
        std::max(last_us, tape.events.empty() ? tape.process.start_us : tape.events.back().time_us);
  }
  return last_us;
}

// The folder need not be there yet.
std::vector<fs::path> tapes_in(const fs::path& folder) {
  try {
    return own_tapes(folder);
  } catch (const fs::filesystem_error&) {
    return {};
  }
}

class Watch {
 public:
  explicit Watch(const WatchOptions& options)
      : options_(options), follower_(options.folder, options.hang_after_seconds) {}

  Report run() {
    require_folder();
    if (options_.is_once) {
      if (!tapes_in(options_.folder).empty()) return conclude();
      throw InputError(options_.folder.string() + ": no tape is here" + hint());
    }
    const SignalQueue signals;
    Pace showing(kRefresh);
    Pace ending(kRefresh);
    for (;;) {
      std::optional<Report> report = follower_.poll();
      news_ = report && !follower_.has_settled() ? first_news(*report) : "";
      if (report && news_.empty()) {
        show(follower_.trace(), true);
        return *report;
      }
      report.reset();
      ending.run_if_due([&] { report = report_if_ended(); });
      if (report) return *report;
      showing.run_if_due([&] { show(follower_.trace(), false); });
      const std::optional<SignalQueue::Signal> signal = signals.next(kTick);
      if (signal && signal->number != SIGUSR1 && signal->number != SIGUSR2) return conclude();
    }
  }

 private:
  // It need not exist yet.
  void require_folder() const {
    std::error_code error;
    const fs::directory_iterator entries(options_.folder, error);
    if (error && (options_.is_once || options_.folder.empty() ||
                  error != std::errc::no_such_file_or_directory)) {
      throw InputError(options_.folder.string() + ": " + error.message());
    }
  }

  // ./ranktape-traces is easily mistaken for a trace.
  std::string hint() const {
    fs::path latest;
    std::error_code error;
    for (fs::directory_iterator at(options_.folder, error), end; at != end; at.increment(error)) {
      if (at->path() > latest && !tapes_in(at->path()).empty()) latest = at->path();
    }
    return latest.empty() ? "" : "; there is a trace in " + latest.string();
  }

  void show(const Trace* trace, bool is_last) {
    if (trace != nullptr && !trace->tapes.empty()) {
      auto status = status_of(*trace, now_us());
      if (!news_.empty() && !is_last) status.headline = news_;
      display_.show(status, is_last);
    } else if (!tapes_in(options_.folder).empty()) {
      display_.show({"waiting for the trace to be read, or for its job to end"}, is_last);
    } else {
      display_.show({"waiting for tapes in " + options_.folder.string() + hint()}, is_last);
    }
  }

  Report check() {
    const TraceFiles files = find_tapes_among(tapes_in(options_.folder));
    if (files.tapes.empty() && files.unreadable.empty()) {
      return {.unknowns = {"no tape had come to " + options_.folder.string()}};
    }
    Report report = check_.run(files, {});
    // Only a job that still runs can hang.
    const auto hang_limit = follower_.hang_limit_now();
    if (!hang_limit || is_over(check_.trace())) return report;
    return check_.run(files, {.hang_limit = hang_limit});
  }

  Report conclude() {
    Report report = check();
    show(&check_.trace(), true);
    return report;
  }

  // A launcher that was killed writes no end, and its processes may run on without it.
  bool is_over(const Trace& trace) const {
    std::set<std::uint64_t> ended;
    for (const Tape& tape : trace.tapes) {
      if (tape.process.role == Role::launcher && shows_end(tape)) ended.insert(tape.id);
    }
    return std::all_of(trace.tapes.begin(), trace.tapes.end(), [&](const Tape& tape) {
      return ended.contains(tape.process.launcher) || has_ended(tape, host_);
    });
  }

  std::optional<Report> report_if_ended() {
    std::vector<fs::path> launchers = tapes_in(options_.folder);
    std::erase_if(launchers, [](const fs::path& file) { return !is_launcher_file(file); });
    if (!is_over(read_tapes(launchers))) return std::nullopt;  // spares reading all the rest
    Report report = check();
    const Trace& trace = check_.trace();
    if (trace.tapes.empty() || !is_over(trace)) return std::nullopt;

    // Either clock will do, so one that is off on another host delays nothing for long.
    const std::uint64_t last_us = last_event_us(trace);
    if (std::exchange(last_event_us_, last_us) != last_us) quiet_since_ = Clock::now();
    const bool is_quiet =
        Clock::now() - quiet_since_ >= kEndGrace || last_us + kEndGrace.count() <= now_us();
    if (report.verdict == Verdict::inconclusive && !is_quiet) return std::nullopt;
    show(&trace, true);
    return report;
  }

  const WatchOptions& options_;
  const std::string host_ = describe_this_process().host;
  Follower follower_;
  LongCheck check_;
  StatusDisplay display_;
  std::string news_;  // of a fault whose report has not settled
  std::uint64_t last_event_us_ = 0;
  Clock::time_point quiet_since_;
};

}  // namespace

Report watch(const WatchOptions& options) { return Watch(options).run(); }

}  // namespace ranktape
