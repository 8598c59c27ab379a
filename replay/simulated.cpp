#include "replay/simulated.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "check/words.hpp"
#include "replay/cut/omissions.hpp"
#include "replay/machine_run.hpp"
#include "replay/schedule_space.hpp"
#include "traces/hash.hpp"
#include "traces/in_parallel.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

using replay::MachineRunner;

std::string_view name_of(Strategy strategy) {
  switch (strategy) {
    case Strategy::priorities: return "by priorities (PCT)";
    case Strategy::stragglers: return "with stragglers";
    case Strategy::path: return "in an exhaustive search";
    default: return "uniformly random";
  }
}

std::uint64_t digest_under(const std::vector<Job>& jobs, const Schedule& schedule) {
  std::uint64_t digest = 0;
  for (const Job& job : jobs) {
    MachineRunner(job).run(schedule.rules, *make_scheduler(schedule, job), digest);
  }
  return hash_mix(0, digest);
}

// One for each core, as far as half of the memory holds their runs.
unsigned threads_for(const Job& job) {
  constexpr std::uint64_t kBytesPerEventMax = 64;
  std::uint64_t bytes = 1;
  for (const Worker& worker : job.workers) bytes += worker.tape->events.size() * kBytesPerEventMax;
  const std::uint64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::clamp<std::uint64_t>(memory / 2 / bytes, 1, usable_cores());
}

// One seed, or an exhaustive search, is no sweep: each task does all of it.
Exploration share_of(Exploration whole) {
  if (whole.count == 1 || whole.strategy == Strategy::path) {
    whole.task = 0;
    whole.tasks = 1;
  }
  const std::uint64_t each = whole.count / whole.tasks;
  const std::uint64_t longer_shares = whole.count % whole.tasks;
  whole.seed += each * whole.task + std::min<std::uint64_t>(whole.task, longer_shares);
  whole.count = each + (whole.task < longer_shares ? 1 : 0);
  return whole;
}

std::string describe_share(const Exploration& share) {
  std::string seeds = fmt::format("seeds {} to {}", share.seed, share.seed + share.count - 1);
  if (share.count < 2) seeds = share.count == 0 ? "no seed" : fmt::format("seed {}", share.seed);
  return fmt::format("the launcher's {} tasks share the seeds, and task {} has {}", share.tasks,
                     share.task, seeds);
}

struct Run {
  Schedule schedule;
  std::uint64_t digest = 0;
  std::vector<Deadlock> cycles;

  Run(const MachineRunner& runner, Schedule chosen, Scheduler& scheduler)
      : schedule(std::move(chosen)) {
    cycles = runner.run(schedule.rules, scheduler, digest);
  }
};

class Explorer {
 public:
  Explorer(const Trace& trace, const Exploration& exploration, std::size_t jobs)
      : trace_(trace),
        asked_(exploration),
        meter_("replaying", exploration.count * jobs, "schedules") {}

  // Each job gets its own schedules.
  void explore(const Job& job) {
    const replay::ScheduleSpace space(job, asked_.is_strict);
    const MachineRunner runner(job);
    ++jobs_;
    runs_ = 0;
    bool is_whole = false;
    if (asked_.strategy == Strategy::path) {
      is_whole = enumerate(runner, space, asked_.count);
    } else {
      if (!asked_.strategy && asked_.tasks == 1 && space.rule_set_count() <= asked_.count / 2) {
        is_whole = enumerate(runner, space, asked_.count / 2);
      }
      if (!failure_) sweep(job, runner, space, asked_.count - runs_);
    }
    has_contention_ |= space.has_contention();
    summary_.is_exhaustive &= is_whole;
    summary_.schedules = std::max(summary_.schedules, runs_);
  }

  bool has_failed() const { return failure_.has_value(); }

  Report conclude(Report checked) && {
    summary_.digest = digest_;
    if (checked.verdict != Verdict::faulty && failure_) checked = std::move(*failure_);
    if (checked.verdict == Verdict::faulty || summary_.schedules == 0) {
      summary_.is_exhaustive = false;
    } else {
      add_notes(checked);
    }
    if (asked_.tasks > 1) summary_.notes.push_back(describe_share(asked_));
    checked.replay = std::move(summary_);
    return checked;
  }

 private:
  // Returns whether it got through all.
  bool enumerate(const MachineRunner& runner, const replay::ScheduleSpace& space,
                 std::uint64_t budget) {
    replay::Enumeration all(space);
    while (const std::optional<Schedule> schedule = all.next()) {
      if (runs_ == budget || failure_) return false;
      PathScheduler scheduler(schedule->choices);
      judge(Run(runner, *schedule, scheduler));
      all.learn(scheduler);
    }
    return true;
  }

  void sweep(const Job& job, const MachineRunner& runner, const replay::ScheduleSpace& space,
             std::uint64_t count) {
    const auto run_seed = [&](std::uint64_t offset) {
      const Schedule schedule = space.draw(asked_.seed + offset, asked_.strategy);
      return Run(runner, schedule, *make_scheduler(schedule, job));
    };
    in_parallel(count, asked_.threads > 0 ? asked_.threads : threads_for(job), run_seed,
                [&](const Run& run) {
                  judge(run);
                  return !failure_;
                });
  }

  void judge(const Run& run) {
    digest_ = hash_mix(digest_, run.digest);
    ++runs_;
    ++runs_by_strategy_[run.schedule.strategy];
    meter_.advance();
    if (run.cycles.empty()) return;
    ++deadlocked_;
    // The check has judged every other kind already.
    const auto is_by_order = [](const Deadlock& each) { return each.needs(OpenWait::kernel_slot); };
    if (std::ranges::none_of(run.cycles, is_by_order)) return;
    Report report = check_trace(trace_, {.schedule = run.schedule, .is_strict = asked_.is_strict});
    if (report.verdict == Verdict::faulty) failure_ = std::move(report);
  }

  void add_notes(const Report& checked) {
    std::vector<std::string> parts;
    for (const auto& [strategy, runs] : runs_by_strategy_) {
      parts.push_back(fmt::format("{} {}", runs, name_of(strategy)));
    }
    std::vector<std::string>& notes = summary_.notes;
    const std::string scope = jobs_ > 1 ? fmt::format(", summed over {} jobs", jobs_) : "";
    notes.push_back(fmt::format("runs{}: {}; {}", scope, join_words(parts),
                                summary_.is_exhaustive
                                    ? "that covers every schedule that could end differently"
                                    : "that is a sample, and not every schedule"));
    const bool warns = std::any_of(checked.findings.begin(), checked.findings.end(),
                                   [](const Finding& each) { return each.code == "deadlock"; });
    if (warns && deadlocked_ > 0) {
      notes.push_back(fmt::format("{} ended in a deadlock", count_of(deadlocked_, "run")));
    }
    if (has_contention_ && !asked_.is_strict) {
      notes.emplace_back("kernels got their turns in launch order; --strict lets them overtake");
    }
  }

  const Trace& trace_;
  const Exploration& asked_;
  ProgressMeter meter_;
  Report::Replay summary_{.back_end = "sim", .is_exhaustive = true};
  std::optional<Report> failure_;
  std::map<Strategy, std::uint64_t> runs_by_strategy_;
  std::uint64_t jobs_ = 0;
  std::uint64_t runs_ = 0;  // of the current job
  std::uint64_t deadlocked_ = 0;
  std::uint64_t digest_ = 0;
  bool has_contention_ = false;
};

}  // namespace

Report explore_on_machine(const Trace& trace, const Exploration& exploration) {
  Report checked = check_trace(trace, {.is_strict = exploration.is_strict});
  const std::vector<Job> jobs = split_into_jobs(trace);
  const bool is_faulty = checked.verdict == Verdict::faulty;
  if (const auto witness =
          parse_schedule(is_faulty ? checked.findings.front().schedule.value_or("") : "")) {
    checked.replay = replay_on_machine(trace, *witness, exploration.is_strict).replay;
    return checked;
  }

  Exploration asked = exploration;
  if (is_faulty) asked.count = 1;  // every schedule has this fault
  asked = share_of(asked);
  Explorer explorer(trace, asked, jobs.size());
  for (const Job& job : jobs) {
    if (!explorer.has_failed()) explorer.explore(job);
  }
  return std::move(explorer).conclude(std::move(checked));
}

bool fits_trace(const Schedule& schedule, const Trace& trace) {
  if (schedule.strategy != Strategy::hold) return true;
  const std::uint64_t process = schedule.choices.at(0);
  const std::uint64_t index = schedule.choices.at(1);
  return std::ranges::any_of(split_into_jobs(trace), [&](const Job& job) {
    if (process >= job.workers.size()) return false;
    const std::vector<Event>& events = job.workers[process].tape->events;
    return index < events.size() && cut::is_one_of<Call, Copy, Access, Work>(events[index]);
  });
}

Report replay_on_machine(const Trace& trace, const Schedule& schedule, bool is_strict) {
  Report report = check_trace(trace, {.schedule = schedule, .is_strict = is_strict});
  const bool has_failed =
      report.verdict == Verdict::faulty ||
      std::any_of(report.findings.begin(), report.findings.end(),
                  [](const Finding& finding) { return finding.schedule.has_value(); });
  report.replay = {.back_end = "sim",
                   .schedules = 1,
                   .digest = digest_under(split_into_jobs(trace), schedule),
                   .outcome = has_failed ? "reproduced" : "not reproduced"};
  if (!has_failed) {
    report.replay->notes = {"this judges one schedule; `ranktape check` speaks for the others"};
  }
  return report;
}

}  // namespace ranktape
