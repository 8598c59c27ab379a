#include "replay/machine_run.hpp"

#include <unordered_map>

#include "sim/calls.hpp"
#include "traces/hash.hpp"

namespace ranktape::replay {
namespace {

// A trace holds no tensor contents, so a buffer's value is a hash of where it came from. Two
// schedules leave the same values exactly when every call read the same writes.
class ValueTracker : public Scheduler {
 public:
  ValueTracker(const Job& job, Scheduler& picker, std::uint64_t& digest)
      : picker_(picker), digest_(digest), memories_(job.workers.size()) {
    calls_.reserve(job.workers.size());
    for (const Worker& worker : job.workers) calls_.emplace_back(worker.tape->events.size());
  }

  std::size_t pick(std::span<const Step> enabled) override { return picker_.pick(enabled); }
  EventIndex events_per_turn(const Job& job) const override { return picker_.events_per_turn(job); }
  bool wants_more(std::span<const Step> enabled) const override {
    return picker_.wants_more(enabled);
  }

  void on_step(const Job& job, const Machine& machine, const Step& step) override {
    const Worker& worker = job.workers[step.origin.process];
    const Event& event = worker.tape->events[step.origin.event];
    std::uint64_t value = 0;
    if (const auto* copy = event.as<Copy>()) {
      value = memory(step, copy->to_address) = read(step, copy->from_address, worker.rank);
    } else if (const auto* access = event.as<Access>()) {
      for (const Region& region : access->regions) {
        if (!region.is_written) value = hash_mix(value, read(step, region.address, worker.rank));
      }
      for (const Region& region : access->regions) {
        if (region.is_written) memory(step, region.address) = value;
      }
    } else if (const auto* call = event.as<Call>(); call && step.kind == StepKind::start) {
      values_of(step.origin).input = read(step, call->send_address, worker.rank);
    } else if (call != nullptr && step.kind == StepKind::complete) {
      value = result_of(*call, machine, step);
      if (call->signature.function != Function::send) memory(step, call->receive_address) = value;
    }
    digest_ = hash_of(digest_, worker.rank, step.kind, value);
  }

 private:
  struct Values {
    std::uint64_t input = 0;
    // The first partner to complete works out the result for the others, if they ask the same.
    std::uint64_t question = 0;
    std::uint64_t result = 0;
  };

  Values& values_of(Origin call) { return calls_[call.process][call.event]; }
  std::uint64_t input_of(Origin call) { return call ? values_of(call).input : 0; }

  std::uint64_t& memory(const Step& step, std::uint64_t address) {
    return memories_[step.origin.process][address];
  }

  // Memory that no recorded call wrote holds something of that rank's own.
  std::uint64_t read(const Step& step, std::uint64_t address, std::int32_t rank) const {
    const auto& memory = memories_[step.origin.process];
    const auto found = memory.find(address);
    return found == memory.end() ? hash_of(rank) : found->second;
  }

  std::uint64_t result_of(const Call& call, const Machine& machine, const Step& step) {
    const Signature& signature = call.signature;
    std::uint64_t value =
        hash_of(signature.function, signature.type, signature.reduction, signature.count);
    if (signature.function == Function::recv) {
      return hash_mix(value, input_of(machine.partners(step).front()));
    }
    const std::int32_t rank =
        has_root(signature.function)
            ? machine.placement(step.origin.process, call.comm).value_or(Placement{}).rank
            : 0;
    const Suppliers suppliers = suppliers_of(signature, rank);
    if (suppliers != Suppliers::root && suppliers != Suppliers::all) return value;
    const std::uint64_t question = (value + static_cast<std::uint64_t>(signature.peer)) | 1U;
    if (values_of(step.origin).question == question) return values_of(step.origin).result;

    const std::vector<Origin> partners = machine.partners(step);
    if (suppliers == Suppliers::root) {
      value = hash_mix(value, input_of(partners[signature.peer]));
    } else {
      for (const Origin partner : partners) value = hash_mix(value, input_of(partner));
    }
    for (const Origin partner : partners) {
      if (partner) values_of(partner) = {input_of(partner), question, value};
    }
    return value;
  }

  Scheduler& picker_;
  std::uint64_t& digest_;
  std::vector<std::unordered_map<std::uint64_t, std::uint64_t>> memories_;  // by process
  std::vector<std::vector<Values>> calls_;                                  // and by event
};

}  // namespace

std::vector<Deadlock> run_on_machine(const Job& job, const Rules& rules, Scheduler& scheduler,
                                     std::uint64_t& digest) {
  Machine machine(rules);
  ValueTracker tracker(job, scheduler, digest);
  play(job, machine, tracker);
  return machine.is_idle() ? std::vector<Deadlock>{} : machine.standstill().deadlocks;
}

}  // namespace ranktape::replay
