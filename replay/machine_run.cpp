#include "replay/machine_run.hpp"

#include <unordered_map>

#include "sim/calls.hpp"
#include "traces/hash.hpp"
#include "traces/prefetch.hpp"

namespace ranktape::replay {

// A trace holds no tensor contents, so a buffer's value is a hash of where it came from. Two
// schedules leave the same values exactly when every call read the same writes.
class MachineRunner::ValueTracker : public Scheduler {
 public:
  ValueTracker(const MachineRunner& runner, Scheduler& picker, std::uint64_t& digest)
      : runner_(runner),
        picker_(picker),
        digest_(digest),
        cells_(runner.first_values_),
        calls_(runner.calls_.size()) {}

  std::size_t pick(std::span<const Step> enabled) override { return picker_.pick(enabled); }
  EventIndex events_per_turn(const Job& job) const override { return picker_.events_per_turn(job); }
  EnabledWatcher* watcher() override { return picker_.watcher(); }
  bool wants_more(std::span<const Step> enabled) const override {
    return picker_.wants_more(enabled);
  }

  void on_step(const Job& job, const Machine& machine, const Step& step) override {
    const Cue& cue = cue_of(step.origin);
    prefetch_after(cue, 3);
    prefetch_after(cue, 4);
    std::uint64_t value = 0;
    if (step.kind == StepKind::start) {
      prefetch_after(calls_[cue.number], 2);
      prefetch_after(runner_.calls_[cue.number], 2);
      calls_[cue.number].input = cells_[cue.from];
    } else if (step.kind == StepKind::complete) {
      value = cells_[cue.to] = result_of(cue.number, machine, step);
    } else if (cue.kind == Cue::Kind::copy) {
      value = cells_[cue.to] = cells_[cue.from];
    } else if (cue.kind == Cue::Kind::access) {
      const std::vector<std::uint32_t>& list = runner_.cell_lists_;
      for (std::uint32_t at = cue.from; at < cue.to; ++at)
        value = hash_mix(value, cells_[list[at]]);
      for (std::uint32_t at = cue.to; at < cue.number; ++at) cells_[list[at]] = value;
    }
    digest_ = hash_of(digest_, job.workers[step.origin.process].rank, step.kind, value);
  }

 private:
  struct Values {
    std::uint64_t input = 0;
    // The first partner to complete works out the result for the others, if they ask the same.
    std::uint64_t question = 0;
    std::uint64_t result = 0;
  };

  const Cue& cue_of(Origin origin) const { return runner_.cues_[origin.process][origin.event]; }
  Values& values_of(Origin call) { return calls_[cue_of(call).number]; }
  std::uint64_t input_of(Origin call) { return call ? values_of(call).input : 0; }

  std::uint64_t result_of(std::uint32_t number, const Machine& machine, const Step& step) {
    const CallFacts& call = runner_.calls_[number];
    std::uint64_t value = call.hash;
    if (call.function == Function::recv) {
      return hash_mix(value, input_of(machine.partners(step).front()));
    }
    const std::int32_t rank =
        has_root(call.function)
            ? machine.placement(step.origin.process, call.comm).value_or(Placement{}).rank
            : 0;
    const Suppliers suppliers = suppliers_of({.function = call.function, .peer = call.peer}, rank);
    if (suppliers != Suppliers::root && suppliers != Suppliers::all) return value;
    const std::uint64_t question = (value + static_cast<std::uint64_t>(call.peer)) | 1U;
    if (calls_[number].question == question) return calls_[number].result;

    const std::vector<Origin> partners = machine.partners(step);
    if (suppliers == Suppliers::root) {
      value = hash_mix(value, input_of(partners[call.peer]));
    } else {
      for (const Origin partner : partners) value = hash_mix(value, input_of(partner));
    }
    for (const Origin partner : partners) {
      if (!partner) continue;
      Values& values = values_of(partner);
      values.question = question;
      values.result = value;
    }
    return value;
  }

  const MachineRunner& runner_;
  Scheduler& picker_;
  std::uint64_t& digest_;
  std::vector<std::uint64_t> cells_;
  std::vector<Values> calls_;
};

MachineRunner::MachineRunner(const Job& job) : job_(job) {
  for (const Worker& worker : job.workers) add_cues(worker);
}

void MachineRunner::add_cues(const Worker& worker) {
  std::unordered_map<std::uint64_t, std::uint32_t> cells;
  const auto cell_at = [&](std::uint64_t address) {
    const auto [entry, is_new] = cells.try_emplace(address, first_values_.size());
    // Memory that no recorded call wrote holds something of that rank's own.
    if (is_new) first_values_.push_back(hash_of(worker.rank));
    return entry->second;
  };
  const auto list = [&](const Access& access, bool is_written) {
    for (const Region& region : access.regions) {
      if (region.is_written == is_written) cell_lists_.push_back(cell_at(region.address));
    }
    return static_cast<std::uint32_t>(cell_lists_.size());
  };
  std::vector<Cue>& cues = cues_.emplace_back();
  cues.reserve(worker.tape->events.size());
  for (const Event& event : worker.tape->events) {
    Cue& cue = cues.emplace_back();
    if (const auto* copy = event.as<Copy>()) {
      cue = {Cue::Kind::copy, cell_at(copy->from_address), cell_at(copy->to_address)};
    } else if (const auto* access = event.as<Access>()) {
      const auto begin = static_cast<std::uint32_t>(cell_lists_.size());
      cue = {Cue::Kind::access, begin, list(*access, false), list(*access, true)};
    } else if (const auto* call = event.as<Call>()) {
      const Signature& signature = call->signature;
      cue = {Cue::Kind::call, cell_at(call->send_address),
             signature.function == Function::send ? 0 : cell_at(call->receive_address),
             static_cast<std::uint32_t>(calls_.size())};
      calls_.push_back(
          {hash_of(signature.function, signature.type, signature.reduction, signature.count),
           call->comm, signature.peer, signature.function});
    }
  }
}

std::vector<Deadlock> MachineRunner::run(const Rules& rules, Scheduler& scheduler,
                                         std::uint64_t& digest) const {
  Machine machine(rules);
  ValueTracker tracker(*this, scheduler, digest);
  play(job_, machine, tracker);
  return machine.is_idle() ? std::vector<Deadlock>{} : machine.standstill().deadlocks;
}

}  // namespace ranktape::replay
