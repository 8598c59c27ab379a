#include "replay/gpu/supervisor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>

#include "replay/gpu/child.hpp"
#include "replay/gpu/libraries.hpp"
#include "replay/gpu/performer.hpp"

namespace ranktape::gpu {
namespace {

using Clock = std::chrono::steady_clock;
using kernels::GateState;

constexpr std::chrono::seconds kExitLimit{20};
constexpr std::chrono::seconds kAbortLimit{5};
// An abort there first gives stuck work some seconds, and a kill leaves nothing behind.
constexpr std::chrono::seconds kVirtualAbortLimit{1};

// How far some processes have got.
struct Progress {
  std::uint64_t odometer = 0;  // it changes whenever anything moves
  bool have_arrived = true;
  bool has_death = false;
  bool has_timed_wait = false;  // at a gate that will open or expire
  bool has_expired_gate = false;
  RANKTAPE_FIELDS(odometer, have_arrived, has_death, has_timed_wait, has_expired_gate)

  void add(const Progress& other) {
    odometer += other.odometer;
    have_arrived &= other.have_arrived;
    has_death |= other.has_death;
    has_timed_wait |= other.has_timed_wait;
    has_expired_gate |= other.has_expired_gate;
  }
};

// The leader's answer.
struct Order {
  bool stops_waiting = false;
  Run::Ending ending = Run::Ending::finished;
  bool opens_gates = false;
  RANKTAPE_FIELDS(stops_waiting, ending, opens_gates)
};

// A process, as its supervisor sees it.
class Watched {
 public:
  Watched(const Trial& trial, const Seating& seating, std::size_t process,
          std::span<ncclUniqueId> unique_ids)
      : script(trial.plan.scripts.processes[process]),
        gates(trial.plan.gates_of(process)),
        board(script.steps.size(), gates.size(), unique_ids),
        child([&] { perform(trial, seating, process, board); }) {}

  Progress progress_to(Phase phase) {
    const bool has_arrived = board.process().phase == phase;
    Progress progress{has_arrived ? 1U : 0U, has_arrived, child.has_ended()};
    const std::size_t count = script.steps.size();
    while (steps_done_ < count && board.state_of_step(steps_done_) == StepState::done)
      ++steps_done_;
    progress.odometer += steps_done_ * static_cast<std::uint64_t>(StepState::done);
    // Steps begin in order, so the rest cannot have moved.
    for (std::size_t step = steps_done_; step < count; ++step) {
      const StepState state = board.state_of_step(step);
      if (state == StepState::ahead) break;
      progress.odometer += static_cast<std::uint64_t>(state);
    }
    for (std::size_t gate = 0; gate < gates.size(); ++gate) {
      const GateState state = board.state_of_gate(gate);
      progress.odometer += static_cast<std::uint64_t>(state);
      progress.has_timed_wait |= state == GateState::holding && !gates[gate].is_on_cycle;
      progress.has_expired_gate |= state == GateState::expired;
    }
    return progress;
  }

  bool is_at_rest() { return child.has_ended() || board.process().has_aborted; }

  Standing standing() {
    const ProcessBoard& process = board.process();
    Standing standing{.has_started = process.phase != Phase::starting,
                      .has_finished = process.phase == Phase::finished,
                      .was_overtaken = process.was_overtaken,
                      .reuses_memory = process.reuses_memory};
    if (child.has_ended()) {
      standing.failure = process.error.get();
      if (standing.failure.empty()) {
        standing.failure = fmt::format("rank {} {}", script.worker->rank, child.ending());
      }
    }
    for (std::size_t step = 0; step < script.steps.size(); ++step) {
      const StepState state = board.state_of_step(step);
      if (state == StepState::ahead) continue;
      if (script.steps[step]->as<Call>() != nullptr) ++standing.calls;
      if (state != StepState::done) standing.unfinished.push_back(step);
    }
    for (std::size_t gate = 0; gate < gates.size(); ++gate) {
      const GateState state = board.state_of_gate(gate);
      if (state == GateState::passed) ++standing.gates_passed;
      if (state == GateState::holding) ++standing.gates_holding;
      if (state == GateState::expired) standing.gates_expired.push_back(gates[gate].before);
    }
    if (standing.has_finished) {
      standing.digest = process.tally.digest;
      standing.wrong_elements = process.tally.wrong;
      standing.first_wrong_step = process.tally.first_wrong >> kernels::Tally::kIndexBits;
      standing.first_wrong_element = process.tally.first_wrong & kernels::Tally::kIndexMax;
    }
    return standing;
  }

  const Script& script;
  const std::span<const GateOrder> gates;
  const Board board;
  Child child;

 private:
  std::size_t steps_done_ = 0;  // from the first
};

class Supervisor {
 public:
  Supervisor(const Trial& trial, const Seating& seating, Crew& crew)
      : patience_(trial.patience),
        abort_limit_(seating.is_virtual ? kVirtualAbortLimit : kAbortLimit),
        crew_(crew),
        unique_ids_(trial.plan.scripts.unique_id_count) {
    for (std::size_t process = 0; process < seating.tasks.size(); ++process) {
      if (seating.tasks[process] != crew.task()) continue;
      processes_.emplace_back(trial, seating, process, unique_ids_);
    }
  }

  Run run() {
    Run run{await(Phase::ready, std::max(patience_.hang_after, kStartLimit))};
    if (run.ending == Run::Ending::hung) run.ending = Run::Ending::never_started;
    if (run.ending == Run::Ending::finished) {
      exchange_ids();
      release(Phase::running);
      run.ending = await(Phase::finished, patience_.hang_after);
    }

    // No task ends its processes until all have looked, since that would move the others.
    std::vector<Standing> own;
    for (Watched& each : processes_) own.push_back(each.standing());
    for (const std::vector<Standing>& part : crew_.gather(own)) {
      run.processes.insert(run.processes.end(), part.begin(), part.end());
    }
    crew_.meet();

    if (run.ending == Run::Ending::finished) {
      release(Phase::dismissed);
      await_rest(kExitLimit);
    } else {
      abort();
    }
    crew_.meet();
    return run;
  }

 private:
  // `finished` if all processes of all tasks reach the phase.
  Run::Ending await(Phase phase, std::chrono::seconds patience) {
    std::uint64_t odometer = 0;
    Clock::time_point moved = Clock::now();
    const auto decide = [&](const std::vector<Progress>& tasks) -> Order {
      Progress all;
      for (const Progress& each : tasks) all.add(each);
      if (all.has_death) return {true, Run::Ending::failed};
      if (all.have_arrived) return {true};
      if (std::exchange(odometer, all.odometer) != all.odometer || all.has_timed_wait) {
        moved = Clock::now();
      }
      // Once a gate has expired the schedule is lost, and the other gates would only cost time.
      return {Clock::now() - moved > patience, Run::Ending::hung, all.has_expired_gate};
    };
    Order order;
    poll_until([&] {
      Progress own;
      for (Watched& each : processes_) own.add(each.progress_to(phase));
      order = crew_.share(decide(crew_.gather(own)));
      if (order.opens_gates) open_gates();
      return order.stops_waiting;
    });
    return order.ending;
  }

  // By index; an id that another task makes is empty.
  void exchange_ids() {
    std::vector<std::string> ids(unique_ids_.size());
    for (const Watched& each : processes_) {
      for (const std::size_t id : each.script.unique_ids) {
        ids[id].assign(unique_ids_[id].internal, sizeof unique_ids_[id].internal);
      }
    }
    for (std::vector<std::string>& part : crew_.gather(ids)) {
      part.resize(ids.size());
      std::ranges::transform(ids, part, ids.begin(), std::ranges::max);
    }
    ids = crew_.share(ids);
    for (std::size_t id = 0; id < unique_ids_.size(); ++id) {
      ids.at(id).copy(unique_ids_[id].internal, sizeof unique_ids_[id].internal);
    }
  }

  void release(Phase phase) {
    for (const Watched& each : processes_) each.board.process().phase = phase;
  }

  void open_gates() {
    for (const Watched& each : processes_) each.board.open_gates();
  }

  // With its gates open and its communicators aborted, a process has no kernel left running.
  void abort() {
    for (const Watched& each : processes_) each.board.process().must_abort = true;
    open_gates();
    await_rest(abort_limit_);
  }

  // Those that remain are killed with their Child.
  void await_rest(std::chrono::seconds patience) {
    const Clock::time_point limit = Clock::now() + patience;
    poll_until([&] {
      return std::ranges::all_of(processes_, &Watched::is_at_rest) || Clock::now() > limit;
    });
  }

  Patience patience_;
  std::chrono::seconds abort_limit_;
  Crew& crew_;
  Shared<ncclUniqueId> unique_ids_;
  std::deque<Watched> processes_;
};

}  // namespace

Run supervise(const Trial& trial, const Seating& seating, Crew& crew) {
  return Supervisor(trial, seating, crew).run();
}

}  // namespace ranktape::gpu
