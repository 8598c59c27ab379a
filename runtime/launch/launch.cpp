#include "runtime/launch/launch.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <system_error>
#include <utility>

#include "check/long_check.hpp"
#include "check/render.hpp"
#include "check/words.hpp"
#include "runtime/launch/follower.hpp"
#include "runtime/launch/job_environment.hpp"
#include "runtime/launch/process_tree.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/launch/trace_folder.hpp"
#include "runtime/launch/virtual_watch.hpp"
#include "traces/progress_meter.hpp"
#include "traces/reader.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTick = 50ms;
constexpr auto kHelperGrace = 2s;     // for what a job leaves behind, and for virtual ranks
constexpr auto kTrainingGrace = 10s;  // for real ranks, between SIGTERM and SIGKILL
constexpr std::uint64_t kEventsMax = 50'000'000;  // held at once; `check` has no such limit
constexpr int kSignalBase = 128;                  // as in a shell

void say(std::string_view text) { std::cerr << "ranktape: " + printable(text) + "\n"; }

// The seed and the rules that virtual GPUs follow.
Schedule schedule_of(const LaunchOptions& options) {
  Schedule schedule{options.seed, rules_of_seed(options.seed)};
  if (options.schedule) schedule = {options.schedule->seed, options.schedule->rules};
  Rules& rules = schedule.rules;
  if (rules.kernel_slots > 0 && !std::exchange(rules.slots_go_in_order, true)) {
    say("this schedule gives a free slot to whichever kernel is first, which timing would decide "
        "in a live job; here kernels get their slots in the order of their launches");
  }
  if (options.is_hostile) rules.free_blocks = true;
  return schedule;
}

std::string describe(const BlockedCall& call) {
  return fmt::format(
      "deadlock in hostile mode: in process {}, {} waits for the earlier work on GPU {}, as it may "
      "on a real one, and that work cannot finish until the call returns",
      call.pid, call.name, call.device);
}

class Launch {
 public:
  explicit Launch(const LaunchOptions& options)
      : options_(options), schedule_(schedule_of(options)) {}

  int run() {
    const bool had_folder = access(options_.output.c_str(), F_OK) == 0;
    open_trace();
    const fs::path socket = scratch() / "coordinator";
    if (is_virtual()) virtual_watch_.emplace(coordinator_.emplace(socket, schedule_));
    const std::vector<std::string> environment = job_environment(
        {.scratch = scratch(),
         .trace = trace_ ? fs::absolute(trace_->spool()) : fs::path(),
         .ticket = trace_ ? trace_->ticket() : fs::path(),
         .segment_bytes =
             options_.max_bytes ? SizeLimit::segment_bytes_for(*options_.max_bytes) : 0,
         .launcher = trace_ ? trace_->launcher_id() : 0,
         .gpus = options_.virtual_gpus,
         .seed = schedule_.seed,
         .coordinator = socket,
         // Those of virtual GPUs are taken on the host, which hostile ones do not allow.
         .takes_fingerprints = options_.takes_fingerprints && !options_.is_hostile,
         .schedule = to_string(schedule_),
         .is_hostile = options_.is_hostile,
         .finds_races = options_.finds_races,
         .injection = options_.injection ? to_string(*options_.injection) : "",
         .injection_mark = injection_mark()});
    try {
      job_.emplace(options_.command, environment);
    } catch (const std::system_error& error) {
      if (trace_) trace_->discard();
      if (trace_ && !had_folder) rmdir(trace_->path().c_str());
      say(error.what());
      return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
    }
    hide_progress();
    supervise();
    show_progress();
    return conclude();
  }

 private:
  bool is_virtual() const { return options_.virtual_gpus > 0; }
  fs::path scratch() const { return scratch_ ? scratch_->path() : fs::path(); }
  fs::path injection_mark() const { return scratch() / "injected"; }

  std::string obstacle() const {
    std::string advice;
    if (is_virtual()) std::getline(std::ifstream(scratch() / kObstacleFile), advice);
    return advice;
  }

  void open_trace() {
    Process launcher = describe_this_process();
    launcher.role = Role::launcher;
    launcher.virtual_gpus = options_.virtual_gpus;
    launcher.seed = schedule_.seed;
    if (is_virtual()) launcher.schedule = to_string(schedule_);
    try {
      scratch_.emplace();
      const fs::path folder = prepare_trace_folder(options_.output);
      fs::path spool = folder;
      if (is_on_network(folder)) fs::create_directory(spool = scratch() / "tapes");
      trace_.emplace(folder, spool, launcher, scratch() / "ticket");
    } catch (const std::system_error& error) {
      if (is_virtual()) throw;
      say(fmt::format("the job runs without being recorded: {}", error.what()));
      return;
    }
    if (options_.max_bytes) trace_->limit_size(*options_.max_bytes);
    if (options_.injection) note(notice_of(*options_.injection, InjectionStage::planned));
    if (options_.checks) follower_.emplace(trace_->path(), options_.hang_after_seconds);
  }

  void supervise() {
    Pace watching(kTick / 2);
    Pace sealing(options_.max_bytes ? kTick : 500ms);
    while (!job_->poll() && !has_stopped_job_) {
      if (const auto signal = signals_.next(kTick)) take_signal(*signal);
      if (trace_) {
        watching.run_if_due([&] { trace_->watch_writers(); });
        if (trace_->has_gone_quiet() && follower_) follower_->hurry();
        sealing.run_if_due([&] { trace_->seal(); });
      }
      if (!interrupted_at_) {
        look_for_faults();
      } else if (is_virtual() && Clock::now() - *interrupted_at_ > kHelperGrace) {
        end_job();  // a rank that waits for a virtual GPU does not see Ctrl-C
      }
    }
    // The terminal's signal may have ended the job before we read our own copy of it.
    if (const auto signal = signals_.next(0ms)) take_signal(*signal);
    if (has_met_limit() && !stop_reason_ && !interrupted_at_) {
      stop(StopReason::simulator_limit, virtual_watch_->limit()->detail);
    }
    if (is_virtual() && !has_stopped_job_ && !options_.injection) await_last_ranks();
    if (is_virtual() || interrupted_at_) end_job();
  }

  // A command may succeed without waiting for the ranks that it started, as Lightning's does. They
  // cannot outlive their GPUs, and one that we end must not be taken for killed.
  void await_last_ranks() {
    const std::optional<JobEnd> end = job_->poll();
    if (!trace_ || !end || end->status != 0 || end->signal != 0) return;
    const Clock::time_point deadline = Clock::now() + kTrainingGrace;
    while (!interrupted_at_) {
      trace_->watch_writers();
      if (trace_->running_writers().empty()) return;
      if (Clock::now() > deadline) {
        say("the command has ended, so the ranks that it left running are ended too");
        trace_->sight_before_stop();
        return note(JobStop{StopReason::interrupted, "the end of its command"});
      }
      if (const auto signal = signals_.next(kTick)) take_signal(*signal);
    }
  }

  void take_signal(SignalQueue::Signal signal) {
    const bool is_jobs_affair = signal.number == SIGUSR1 || signal.number == SIGUSR2;
    if (!is_jobs_affair && trace_) trace_->sight_before_stop();
    if (!signal.is_from_terminal) job_->signal_command(signal.number);
    if (is_jobs_affair) return;
    if (!interrupted_at_) {
      interrupted_at_ = Clock::now();
      interrupting_signal_ = signal.number;
      note(JobStop{StopReason::interrupted, signal_name(signal.number)});
      if (!is_virtual() && signal.number == SIGINT && !job_->poll()) {
        say("waiting for the job to end; press Ctrl-C again to kill it");
      }
    } else if (signal.number == SIGINT) {
      end_job();
    }
  }

  void look_for_faults() {
    Follower* follower = follower_ && !trace_->is_behind() ? &*follower_ : nullptr;
    if (virtual_watch_ && options_.injection && access(injection_mark().c_str(), F_OK) == 0) {
      virtual_watch_->expect_losses();
    }
    if (virtual_watch_) virtual_watch_->before_check(follower);
    if (const auto report = follower != nullptr ? follower->poll() : std::nullopt) {
      act_on(*report);
    } else if (const auto end =
                   virtual_watch_ ? virtual_watch_->after_check(follower) : std::nullopt) {
      stop(end->reason, end->detail);
    }
  }

  bool has_blocked_call() const { return virtual_watch_ && virtual_watch_->blocked_call(); }
  bool has_met_limit() const { return virtual_watch_ && virtual_watch_->limit(); }

  void act_on(const Report& report) {
    if (!obstacle().empty()) return end_job();  // no rank is to blame
    const Finding& first = report.findings.front();
    const bool stops = is_virtual() || options_.stops_on_error;
    if (!follower_->has_settled() && (stops || first.may_mend)) {
      if (!std::exchange(has_told_, true)) say(first_news(report));
    } else if (!stops) {
      if (first.may_mend && std::exchange(has_printed_, true)) return;
      say("the job is still running, but it has a fault:");
      print(report);
      if (!first.may_mend) follower_.reset();
    } else {
      const JobStop hang = has_met_limit() ? *virtual_watch_->limit() : JobStop{StopReason::hang};
      const JobStop end = follower_->is_hang() ? hang : JobStop{StopReason::fault};
      stop(end.reason, end.detail);
    }
  }

  void stop(StopReason reason, std::string detail) {
    stop_reason_ = reason;
    if (has_blocked_call()) say(detail = describe(*virtual_watch_->blocked_call()));
    if (trace_) trace_->sight_before_stop();
    note(JobStop{reason, std::move(detail)});
    if (is_virtual()) {
      end_job();
    } else {
      job_->end_all(std::nullopt, kTrainingGrace);
      has_stopped_job_ = true;
    }
    say(reason == StopReason::simulator_limit ? "stopped the job, which cannot go on here"
                                              : "stopped the job, which has a fault");
  }

  void end_job() {
    if (trace_) trace_->watch_writers();
    has_stopped_job_ |= !job_->poll();
    job_->end_all(trace_ ? trace_->running_writers() : std::vector<pid_t>{}, kHelperGrace);
  }

  void note(EventBody event) {
    if (trace_) trace_->note(std::move(event));
  }

  void print(const Report& report) const {
    std::cerr << "\n" + render_text(report, {wants_colour(STDERR_FILENO),
                                             shell_word(trace_->path().string())});
  }

  int conclude() {
    const JobEnd end = job_->poll().value_or(JobEnd{.signal = SIGKILL});
    int job_status = end.signal != 0 ? kSignalBase + end.signal : end.status;
    if (has_stopped_job_) job_status = stop_reason_ ? 0 : kSignalBase + interrupting_signal_;
    if (!trace_) return job_status;

    trace_->watch_writers();
    note(end);
    const bool is_copied = trace_->close();
    follower_.reset();  // its copy of the trace is large
    if (const std::string advice = obstacle(); !advice.empty()) {
      say("the job failed because " + advice);
      return job_status != 0 ? job_status : exit_status_of(Verdict::inconclusive);
    }
    const Verdict verdict = options_.checks ? check() : Verdict::clean;
    std::cerr << "trace:    " + printable(trace_->path().string()) + "\n";
    if (!is_copied) {
      scratch_->keep();
      std::cerr << "the rest: " + printable(trace_->spool().string()) + " (not copied)\n";
    }
    if (coordinator_) {
      const CoordinatorStatus status = coordinator_->status();
      const bool is_good_day = schedule_.rules == rules_of_seed(0);
      std::cerr << fmt::format("digest:   {:016x} (seed {}{}{})\n", status.digest, schedule_.seed,
                               is_good_day ? "" : ", schedule " + to_string(schedule_),
                               status.wall_time_decided ? "; wall time decided a poll" : "");
    }

    const bool stopped_for_fault = stop_reason_ && stop_reason_ != StopReason::simulator_limit;
    if (!is_virtual()) return stopped_for_fault ? exit_status_of(Verdict::faulty) : job_status;
    if (verdict == Verdict::faulty || has_blocked_call() ||
        (stopped_for_fault && !options_.checks)) {
      return exit_status_of(Verdict::faulty);
    }
    if (job_status != 0) return job_status;
    const bool is_clean = !stop_reason_ && verdict == Verdict::clean;
    return exit_status_of(is_clean ? Verdict::clean : Verdict::inconclusive);
  }

  Verdict check() {
    try {
      const Report report =
          LongCheck({.most = kEventsMax}).run(find_tapes_among(trace_->files()), {});
      print(report);
      return report.verdict;
    } catch (const fs::filesystem_error& error) {
      trace_->complain(error);
    } catch (const std::exception& error) {
      say(fmt::format("cannot check the trace: {}", error.what()));
    }
    return Verdict::inconclusive;
  }

  const LaunchOptions& options_;
  const Schedule schedule_;
  SignalQueue signals_;
  std::optional<Scratch> scratch_;
  std::optional<TraceFolder> trace_;
  std::optional<Follower> follower_;
  std::optional<Coordinator> coordinator_;
  std::optional<VirtualWatch> virtual_watch_;
  std::optional<ProcessTree> job_;

  std::optional<Clock::time_point> interrupted_at_;
  int interrupting_signal_ = 0;
  std::optional<StopReason> stop_reason_;
  bool has_stopped_job_ = false;
  bool has_told_ = false;
  bool has_printed_ = false;
};

}  // namespace

int launch(const LaunchOptions& options) { return Launch(options).run(); }

}  // namespace ranktape
