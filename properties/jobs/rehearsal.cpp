#include "properties/jobs/rehearsal.hpp"

#include "sim/machine.hpp"
#include "sim/schedule.hpp"

namespace ranktape::jobs {
namespace {

class Actor {
 public:
  Actor(Script script, ProcessId process) : script_(std::move(script)), process_(process) {}

  // Up to its next wait, or the end of a phase. Returns whether it moved.
  bool advance(Machine& machine, Progress& progress) {
    const EventIndex before = next_;
    if (next_ == script_.first_index() + phase_.size()) {
      if (script_.departure() != Departure::none) return false;
      phase_ = script_.next_phase();
      if (phase_.empty()) return true;
    }
    while (next_ < script_.first_index() + phase_.size() && is_free(machine, progress)) {
      const EventBody& event = phase_[next_ - script_.first_index()];
      const Outcome outcome = machine.submit({process_, next_}, 0, event);
      wait_ = outcome.wait;
      const auto* creation = std::get_if<CommCreate>(&event);
      creating_ = creation != nullptr ? creation->comm : 0;
      if (std::holds_alternative<Call>(event) && !is_failure(outcome.result)) {
        progress.unfinished.insert(next_);
      }
      ++next_;
    }
    return next_ != before;
  }

  void conclude(Progress& progress) const {
    progress.events = next_;
    const bool is_through = next_ == script_.first_index() + phase_.size();
    progress.departure = is_through ? script_.departure() : Departure::none;
  }
  bool is_waiting(const Machine& machine) const { return !machine.is_reached(wait_); }

 private:
  bool is_free(const Machine& machine, Progress& progress) const {
    if (is_waiting(machine)) return false;
    const auto created = machine.placement(process_, creating_);
    progress.was_refused = creating_ != 0 && created && is_failure(created->result);
    return !progress.was_refused;
  }

  Script script_;
  ProcessId process_;
  std::span<const EventBody> phase_;
  EventIndex next_ = 0;
  Ticket wait_;
  CommId creating_ = 0;
};

}  // namespace

std::vector<Progress> rehearse(const Program& program, std::span<const Edit> edits,
                               Vocabulary& words) {
  const int size = program.job.ranks();
  Machine machine(rules_of_seed(0));
  std::vector<Actor> actors;
  actors.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    actors.emplace_back(Script(program, edits, words, program.role_of(rank)),
                        machine.add_process());
  }
  std::vector<Progress> progress(size);
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int rank = 0; rank < size; ++rank) {
      if (!actors[rank].is_waiting(machine))
        has_moved |= actors[rank].advance(machine, progress[rank]);
    }
    while (!machine.enabled().empty()) {
      const Step step = machine.take(machine.enabled().size() - 1);
      if (step.kind == StepKind::complete) {
        progress[step.origin.process].unfinished.erase(step.origin.event);
      }
      machine.finish(step);
    }
  }
  for (int rank = 0; rank < size; ++rank) {
    actors[rank].conclude(progress[rank]);
    if (actors[rank].is_waiting(machine)) progress[rank].departure = Departure::none;
  }
  return progress;
}

}  // namespace ranktape::jobs
