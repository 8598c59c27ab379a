#include "replay/machine_run.hpp"

#include <map>

#include "sim/calls.hpp"
#include "traces/hash.hpp"

namespace ranktape::replay {
namespace {

// A trace holds no tensor contents, so a buffer's value is a hash of where it came from. Two
// schedules leave the same values exactly when every call read the same writes.
class ValueTracker : public Scheduler {
 public:
  ValueTracker(Scheduler& picker, std::uint64_t& digest) : picker_(picker), digest_(digest) {}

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
      inputs_[step.origin] = read(step, call->send_address, worker.rank);
    } else if (call != nullptr && step.kind == StepKind::complete) {
      value = result_of(*call, machine, step);
      if (call->signature.function != Function::send) memory(step, call->receive_address) = value;
    }
    digest_ = hash_of(digest_, worker.rank, step.kind, value);
  }

 private:
  std::uint64_t& memory(const Step& step, std::uint64_t address) {
    return memory_[{step.origin.process, address}];
  }

  // Memory that no recorded call wrote holds something of that rank's own.
  std::uint64_t read(const Step& step, std::uint64_t address, std::int32_t rank) const {
    const auto found = memory_.find({step.origin.process, address});
    return found == memory_.end() ? hash_of(rank) : found->second;
  }

  std::uint64_t result_of(const Call& call, const Machine& machine, const Step& step) {
    const Signature& signature = call.signature;
    std::uint64_t value =
        hash_of(signature.function, signature.type, signature.reduction, signature.count);
    const std::vector<Origin> partners = machine.partners(step);
    const Placement placement =
        machine.placement(step.origin.process, call.comm).value_or(Placement{});
    const Suppliers suppliers = suppliers_of(signature, placement.rank);
    if (signature.function == Function::recv) return hash_mix(value, inputs_[partners.front()]);
    if (suppliers == Suppliers::root) return hash_mix(value, inputs_[partners[signature.peer]]);
    if (suppliers == Suppliers::all) {
      for (const Origin partner : partners) value = hash_mix(value, inputs_[partner]);
    }
    return value;
  }

  Scheduler& picker_;
  std::uint64_t& digest_;
  std::map<std::pair<ProcessId, std::uint64_t>, std::uint64_t> memory_;
  std::map<Origin, std::uint64_t> inputs_;
};

}  // namespace

std::vector<Deadlock> run_on_machine(const Job& job, const Rules& rules, Scheduler& scheduler,
                                     std::uint64_t& digest) {
  Machine machine(rules);
  ValueTracker tracker(scheduler, digest);
  play(job, machine, tracker);
  return machine.is_idle() ? std::vector<Deadlock>{} : machine.standstill().deadlocks;
}

}  // namespace ranktape::replay
