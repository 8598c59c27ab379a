#include "properties/model/machine_run.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include "sim/machine.hpp"

namespace ranktape::properties {
namespace {

// A rank's events: those that create its streams and communicators, then one for each line.
struct Tape {
  std::vector<EventBody> events;
  std::size_t first_line = 0;
  std::size_t submitted = 0;
};

class Lowering {
 public:
  Lowering(const Scenario& scenario, int rank) : program_(scenario.programs[rank]) {
    for (StreamId stream = 1; stream <= kStreams.size(); ++stream) {
      tape_.events.emplace_back(StreamCreate{.stream = stream, .kind = kStreams[stream - 1]});
    }
    CommId count = 0;
    for (const Comm comm : kComms) {
      const std::vector<int> members = scenario.members(comm);
      const auto member = std::find(members.begin(), members.end(), rank);
      if (member == members.end()) continue;
      const bool is_gloo = comm == Comm::gloo;
      comm_ids_[static_cast<int>(comm)] = ++count;
      tape_.events.emplace_back(
          CommCreate{.comm = count,
                     .backend = is_gloo ? Backend::gloo : Backend::nccl,
                     .key = static_cast<std::uint64_t>(comm) + 1,
                     .size = static_cast<std::int32_t>(members.size()),
                     .rank = static_cast<std::int32_t>(member - members.begin()),
                     .device = is_gloo ? -1 : 0});
    }
    tape_.first_line = tape_.events.size();
    for (int line = 0; line < std::ssize(program_); ++line) tape_.events.push_back(event_of(line));
  }

  const Tape& tape() const { return tape_; }

 private:
  EventBody event_of(int line) const {
    const Instruction& instruction = program_[line];
    const StreamId stream = instruction.stream + 1;
    const CudaEventId event = instruction.event + 1;
    switch (instruction.op) {
      case Op::call:
        return Call{.comm = comm_ids_[static_cast<int>(instruction.comm)],
                    .stream = instruction.is_gloo_call() ? 0 : stream,
                    .signature = instruction.signature,
                    .send_address = 0x100000,
                    .receive_address = 0x200000};
      case Op::group_start: return GroupStart{};
      case Op::group_end: return GroupEnd{};
      case Op::wait_gloo: {
        const int call = awaited_line(program_, line);
        if (call < 0) return Unknown{};
        return WaitCall{.call = tape_.first_line + call};
      }
      case Op::compute: return Work{.stream = stream};
      case Op::copy_to_host:
        return Copy{.stream = kLegacyStream + 1,
                    .from = Memory::device,
                    .to = Memory::pageable,
                    .is_async = false,
                    .bytes = 4};
      case Op::free: return Free{.address = 0x300000};
      case Op::record_event: return EventRecord{.event = event, .stream = stream};
      case Op::wait_event: return StreamWait{.stream = stream, .event = event};
      case Op::sync_stream: return Synchronize{.target = Target::stream, .id = stream};
      case Op::sync_event: return Synchronize{.target = Target::event, .id = event};
      case Op::sync_device: return Synchronize{.target = Target::device, .id = 0};
    }
    return Unknown{};
  }

  const Program& program_;
  std::array<CommId, kComms.size()> comm_ids_{};
  Tape tape_;
};

class Driver {
 public:
  Driver(const Scenario& scenario, std::uint64_t seed) : machine_(scenario.rules), random_(seed) {
    for (int rank = 0; rank < std::ssize(scenario.programs); ++rank) {
      feeding_.push_back(machine_.add_process());
      tapes_.push_back(Lowering(scenario, rank).tape());
    }
  }

  MachineRun run(Feeding feeding) {
    while (feeding == Feeding::all_first && !feeding_.empty()) submit(pick(feeding_.size()));
    while (const std::size_t count = feeding_.size() + taken_.size() + machine_.enabled().size()) {
      const std::size_t choice = pick(count);
      if (choice < feeding_.size()) {
        submit(choice);
      } else if (choice < feeding_.size() + taken_.size()) {
        finish(choice - feeding_.size());
      } else {
        taken_.push_back(machine_.take(choice - feeding_.size() - taken_.size()));
      }
    }
    return {.fate = {.finishes = machine_.is_idle(), .completed = completed_},
            .has_explanation = !machine_.standstill().empty()};
  }

 private:
  // The engine's output is the same in every standard library; the distributions' is not.
  std::size_t pick(std::size_t count) { return random_() % count; }

  void submit(std::size_t index) {
    const ProcessId process = feeding_[index];
    Tape& tape = tapes_[process];
    machine_.submit({process, tape.submitted}, 0, tape.events[tape.submitted]);
    if (++tape.submitted == tape.events.size()) std::erase(feeding_, process);
  }

  void finish(std::size_t index) {
    const Step step = taken_[index];
    taken_.erase(taken_.begin() + static_cast<std::ptrdiff_t>(index));
    machine_.finish(step);
    if (step.kind == StepKind::complete || step.kind == StepKind::work) {
      const EventIndex line = step.origin.event - tapes_[step.origin.process].first_line;
      completed_.insert({static_cast<int>(step.origin.process), static_cast<int>(line)});
    }
  }

  Machine machine_;
  std::mt19937_64 random_;
  std::vector<Tape> tapes_;
  std::vector<ProcessId> feeding_;  // the processes with events left
  std::vector<Step> taken_;
  std::set<Site> completed_;
};

}  // namespace

MachineRun run_on_machine(const Scenario& scenario, Feeding feeding, std::uint64_t seed) {
  return Driver(scenario, seed).run(feeding);
}

}  // namespace ranktape::properties
