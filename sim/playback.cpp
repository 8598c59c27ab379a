#include "sim/playback.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "sim/partial_playback.hpp"
#include "traces/injection.hpp"
#include "traces/prefetch.hpp"

namespace ranktape {
namespace {

class Feeder {
  static constexpr EventIndex kAhead = 16;

 public:
  Feeder(const Tape& tape, ProcessId process)
      : tape_(tape), events_(tape.events), process_(process) {}

  // False once the tape is used up.
  bool feed(Machine& machine, EventIndex count, Playback& playback) {
    const std::span<const Event> events = events_;
    const EventIndex end = next_ + std::min<EventIndex>(count, events.size() - next_);
    for (; next_ < end; ++next_) {
      const Event& event = events[next_];
      if (next_ + kAhead < end) prefetch_lines<2>(events[next_ + kAhead]);
      const bool is_special = event.as<Call>() != nullptr || event.as<GroupEnd>() != nullptr ||
                              event.as<CommEnd>() != nullptr || event.as<CommShrink>() != nullptr;
      if (is_special) {
        submit_special(machine, playback);
      } else {
        judge(machine.submit({process_, next_}, event.thread, event.body).result, playback);
      }
    }
    return next_ < events.size();
  }

  // With thousands of ranks, a turn is too short for anything else to foresee the next.
  void prefetch() const {
    constexpr std::size_t kLines = kAhead * sizeof(Event) / kCacheLineBytes + 1;
    if (next_ < events_.size()) prefetch_lines<kLines>(events_[next_]);
  }

  // Saves going back to a call's event, long after it has left the cache.
  bool has_received() const { return has_received_; }

 private:
  void submit_special(Machine& machine, Playback& playback) {
    const Event& event = tape_.events[next_];
    const Origin origin{process_, next_};
    if (const auto* end = event.as<CommEnd>()) {
      const bool is_abort = end->ending == Ending::abort || end->ending == Ending::revoke;
      if (!is_abort) machine.submit(origin, event.thread, event.body);
      return;
    }

    if (was_refused(tape_, next_)) {
      playback.refused.push_back(origin);
      if (event.as<GroupEnd>() != nullptr) machine.submit(origin, event.thread, GroupEnd{false});
      return;
    }

    const auto* call = event.as<Call>();
    const bool is_receive = call != nullptr && call->signature.function == Function::recv;
    has_received_ |= is_receive;
    Outcome outcome;
    if (is_receive && call->signature.peer == kNoPeer) {
      Call answered = *call;  // P9: follow the answer that the run gave
      answered.signature.peer = source();
      outcome = machine.submit(origin, event.thread, answered);
    } else if (const auto* shrink = event.as<CommShrink>()) {
      CommShrink gentle = *shrink;
      gentle.aborts_parent = false;
      outcome = machine.submit(origin, event.thread, gentle);
    } else {
      outcome = machine.submit(origin, event.thread, event.body);
    }
    judge(outcome.result, playback);
  }

  void judge(Result result, Playback& playback) const {
    if (!is_failure(result)) return;
    const Return* answer = return_of(tape_, next_);
    if (answer == nullptr || !is_failure(answer->result)) {
      playback.misunderstood.push_back({process_, next_});
    }
  }

  // Who sent to the next event, a receive from any source. kNoPeer unless that has finished.
  std::int32_t source() {
    if (!sources_) {
      sources_.emplace();
      for (const Event& each : tape_.events) {
        const auto* complete = each.as<Complete>();
        if (complete != nullptr && complete->source != kNoPeer) {
          (*sources_)[complete->call] = complete->source;
        }
      }
    }
    const auto found = sources_->find(next_);
    return found == sources_->end() ? kNoPeer : found->second;
  }

  const Tape& tape_;
  std::span<const Event> events_;
  ProcessId process_;
  EventIndex next_ = 0;
  bool has_received_ = false;
  std::optional<std::unordered_map<EventIndex, std::int32_t>> sources_;  // found when needed
};

void run(const Job& job, Machine& machine, Scheduler& scheduler, bool has_more,
         std::span<const Feeder> feeders, Playback& playback) {
  for (auto enabled = machine.enabled(); !enabled.empty(); enabled = machine.enabled()) {
    if (has_more && scheduler.wants_more(enabled)) return;
    const Step step = machine.take(scheduler.pick(enabled));
    scheduler.on_step(job, machine, step);
    if (step.kind == StepKind::complete && feeders[step.origin.process].has_received()) {
      const Event& event = job.workers[step.origin.process].tape->events[step.origin.event];
      if (event.as<Call>()->signature.function == Function::recv) {
        playback.messages.emplace_back(machine.partners(step).front(), step.origin);
      }
    }
    machine.finish(step);
  }
}

// The machine outlives a playback, and its scheduler may not.
class Watch {
 public:
  Watch(Machine& machine, Scheduler& scheduler) : machine_(machine) {
    machine.watch_enabled(scheduler.watcher());
  }
  ~Watch() { machine_.watch_enabled(nullptr); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  Machine& machine_;
};

}  // namespace

const Return* return_of(const Tape& tape, EventIndex index) {
  for (EventIndex next = index + 1; next < tape.events.size(); ++next) {
    const Event& event = tape.events[next];
    // The recorder may note these between a call and its return.
    const bool is_aside = event.as<Library>() || event.as<Complete>() || event.as<CommBound>() ||
                          event.as<Fingerprints>() || event.as<Notice>() || event.as<ExitCalled>();
    if (event.thread == tape.events[index].thread && !is_aside) return event.as<Return>();
  }
  return nullptr;
}

bool was_refused(const Tape& tape, EventIndex index) {
  const Event& event = tape.events[index];
  if (event.as<Call>() == nullptr && event.as<GroupEnd>() == nullptr) return false;
  const Return* answer = return_of(tape, index);
  if (answer == nullptr) return false;
  if (answer->result == Result::system_error) return is_hit_by(tape, index, Injection::Kind::fail);
  return answer->result == Result::invalid_argument || answer->result == Result::invalid_usage ||
         answer->result == Result::raised;
}

Playback play(const Job& job, Machine& machine, Scheduler& scheduler) {
  return play_until(job, machine, scheduler, [] { return false; });
}

Playback play_until(const Job& job, Machine& machine, Scheduler& scheduler,
                    const std::function<bool()>& is_answered) {
  std::vector<Feeder> feeders;
  feeders.reserve(job.workers.size());
  for (const Worker& worker : job.workers)
    feeders.emplace_back(*worker.tape, machine.add_process());

  const Watch watch(machine, scheduler);
  Playback playback;
  const EventIndex turn = scheduler.events_per_turn(job);
  for (bool has_more = true; has_more;) {
    has_more = false;
    for (std::size_t at = 0; at < feeders.size(); ++at) {
      if (at + 1 < feeders.size()) feeders[at + 1].prefetch();
      has_more |= feeders[at].feed(machine, turn, playback);
    }
    run(job, machine, scheduler, has_more, feeders, playback);
    if (has_more && is_answered()) return playback;
  }
  while (!machine.is_idle() && machine.retract_impossible_answers())
    run(job, machine, scheduler, false, feeders, playback);
  return playback;
}

}  // namespace ranktape
