#include "sim/playback.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "sim/partial_playback.hpp"
#include "traces/injection.hpp"

namespace ranktape {
namespace {

class Feeder {
 public:
  Feeder(const Tape& tape, ProcessId process) : tape_(tape), process_(process) {}

  // False once the tape is used up.
  bool feed(Machine& machine, EventIndex count, Playback& playback) {
    const EventIndex end = next_ + std::min<EventIndex>(count, tape_.events.size() - next_);
    for (; next_ < end; ++next_) {
      // Turns are too short for the processor to see that a tape is read in order.
      if (count < tape_.events.size() - next_) __builtin_prefetch(&tape_.events[next_ + count]);
      submit(machine, playback);
    }
    return next_ < tape_.events.size();
  }

 private:
  void submit(Machine& machine, Playback& playback) {
    const Event& event = tape_.events[next_];
    const Origin origin{process_, next_};
    if (const auto* end = event.as<CommEnd>()) {
      if (end->ending == Ending::abort || end->ending == Ending::revoke) return;
    }

    if (was_refused(tape_, next_)) {
      playback.refused.push_back(origin);
      if (event.as<GroupEnd>() != nullptr) machine.submit(origin, event.thread, GroupEnd{false});
      return;
    }

    Outcome outcome;
    if (const std::int32_t source = source_of(event); source != kNoPeer) {
      Call call = *event.as<Call>();  // P9: follow the answer that the run gave
      call.signature.peer = source;
      outcome = machine.submit(origin, event.thread, call);
    } else if (const auto* shrink = event.as<CommShrink>()) {
      CommShrink gentle = *shrink;
      gentle.aborts_parent = false;
      outcome = machine.submit(origin, event.thread, gentle);
    } else {
      outcome = machine.submit(origin, event.thread, event.body);
    }
    if (!is_failure(outcome.result) || event.as<CommEnd>() != nullptr) return;
    const Return* answer = return_of(tape_, next_);
    if (answer == nullptr || !is_failure(answer->result)) playback.misunderstood.push_back(origin);
  }

  // Who sent, if the next event is a receive from any source that has finished.
  std::int32_t source_of(const Event& event) {
    const auto* call = event.as<Call>();
    if (call == nullptr || call->signature.function != Function::recv ||
        call->signature.peer != kNoPeer)
      return kNoPeer;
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
  ProcessId process_;
  EventIndex next_ = 0;
  std::optional<std::unordered_map<EventIndex, std::int32_t>> sources_;  // found when needed
};

void run(const Job& job, Machine& machine, Scheduler& scheduler, bool has_more,
         Playback& playback) {
  while (!machine.enabled().empty() && !(has_more && scheduler.wants_more(machine.enabled()))) {
    const Step step = machine.take(scheduler.pick(machine.enabled()));
    scheduler.on_step(job, machine, step);
    const Event& event = job.workers[step.origin.process].tape->events[step.origin.event];
    if (step.kind == StepKind::complete && event.as<Call>()->signature.function == Function::recv) {
      playback.messages.emplace_back(machine.partners(step).front(), step.origin);
    }
    machine.finish(step);
  }
}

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

  Playback playback;
  const EventIndex turn = scheduler.events_per_turn(job);
  for (bool has_more = true; has_more;) {
    has_more = false;
    for (Feeder& feeder : feeders) has_more |= feeder.feed(machine, turn, playback);
    run(job, machine, scheduler, has_more, playback);
    if (has_more && is_answered()) return playback;
  }
  while (!machine.is_idle() && machine.retract_impossible_answers())
    run(job, machine, scheduler, false, playback);
  return playback;
}

}  // namespace ranktape
