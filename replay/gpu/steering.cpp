#include "replay/gpu/steering.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "sim/calls.hpp"
#include "sim/schedulers.hpp"

namespace ranktape::gpu {
namespace {

// CUDA blocks a host that is about a thousand launches ahead, and a call takes several.
constexpr std::size_t kLookAheadSteps = 100;

// G12: these free memory, so they may wait for a gate that waits for the host.
bool may_wait_for_gates(const Event* event) {
  return event->as<Free>() || event->as<CommCreate>() || event->as<CommSplit>() ||
         event->as<CommShrink>() || event->as<CommEnd>();
}

class Helm : public Observer {
 public:
  Helm(const Job& job, const Scripts& scripts) : job_(job), scripts_(scripts) {
    steering.gates.resize(scripts.processes.size());
    for (std::size_t process = 0; process < scripts.processes.size(); ++process) {
      const Script& script = scripts.processes[process];
      processes_[script.worker] = process;
      for (const Launch& launch : script.launches) add_units(process, launch);
    }
  }

  void close(const Deadlock& deadlock) {
    std::vector<StepRef> waiters;
    std::set<StepRef> running;
    for (const Link& link : deadlock.links) {
      const std::optional<StepRef> call = step_of(link.waiter.call);
      if (!call) {
        steering.has_gloo_cycle = true;
        return;
      }
      waiters.push_back(*call);
      if (started_.contains(*call)) running.insert(*call);
    }
    steering.cycles.push_back(std::move(waiters));
    bool orders_kernels = false;
    for (const OpenWait wait : deadlock.open_waits) {
      const bool is_order = wait == OpenWait::kernel_order || wait == OpenWait::kernel_slot;
      orders_kernels |= is_order;
      if (!is_order) steering.unenforced.insert(wait);
    }
    if (orders_kernels) hold_behind(running, deadlock.events);
  }

  Steering steering;

 private:
  // A launch's calls on one device. Nothing can be put between them.
  struct Unit {
    std::map<StreamId, std::size_t> first_calls;
    std::size_t unfinished = 0;
    bool has_started = false;
  };

  // What a device's next kernel must come after.
  struct Device {
    std::optional<std::size_t> latest_start;
    std::vector<std::size_t> ends_since;
  };

  void add_units(std::size_t process, const Launch& launch) {
    const Script& script = scripts_.processes[process];
    std::map<std::int32_t, std::shared_ptr<Unit>> by_device;
    for (const std::size_t step : launch.calls) {
      if (is_dropped(script.call_at(step).signature, Backend::nccl)) continue;
      std::shared_ptr<Unit>& unit = by_device[script.device_at(step)];
      if (!unit) unit = std::make_shared<Unit>();
      unit->first_calls.try_emplace(script.call_at(step).stream, step);
      ++unit->unfinished;
      units_[{process, step}] = unit;
    }
  }

  std::optional<StepRef> step_of(Origin origin) const {
    if (!origin) return std::nullopt;
    const Worker& worker = job_.workers[origin.process];
    const auto process = processes_.find(&worker);
    if (process == processes_.end()) return std::nullopt;
    const std::optional<std::size_t> step =
        scripts_.processes[process->second].step_of(worker.tape->events[origin.event]);
    return step ? std::optional(StepRef{process->second, *step}) : std::nullopt;
  }

  void on_step_created(const Step& step) override {
    if (step.kind == StepKind::start || step.kind == StepKind::complete) {
      kinds_[step.ticket] = step.kind;
    }
  }

  void on_reached(Ticket ticket, Origin origin) override {
    const auto kind = kinds_.extract(ticket);
    const std::optional<StepRef> call = kind ? step_of(origin) : std::nullopt;
    if (!call || !units_.contains(*call)) return;
    Unit& unit = *units_.at(*call);
    const std::int32_t ordinal = scripts_.processes[call->process].device_at(call->step);
    Device& device = devices_[{call->process, ordinal}];
    if (kind.mapped() == StepKind::start) {
      started_.insert(*call);
      if (!std::exchange(unit.has_started, true)) start(*call, unit, device);
    } else if (--unit.unfinished == 0) {
      for (const auto& [stream, step] : unit.first_calls) device.ends_since.push_back(step);
    }
  }

  // Earlier starts and ends follow, since the latest start waited for them.
  void start(StepRef call, const Unit& unit, Device& device) {
    const bool is_latest_over = std::ranges::count(device.ends_since, device.latest_start) != 0;
    for (const auto& [stream, step] : unit.first_calls) {
      for (const std::size_t ended : device.ends_since) add_gate(call.process, {step, ended});
      if (!device.latest_start || is_latest_over) continue;
      add_gate(call.process, {step, *device.latest_start, StepState::started});
    }
    device = {call.step};
  }

  // Each kernel of the cycle that did not start is to wait for the running one that held it up.
  void hold_behind(const std::set<StepRef>& running, const std::vector<Origin>& cycle) {
    std::set<StepRef> gated;
    for (std::size_t at = 0; at < cycle.size(); ++at) {
      const std::optional<StepRef> held = step_of(cycle[at]);
      if (!held || !units_.contains(*held) || started_.contains(*held)) continue;
      const Script& script = scripts_.processes[held->process];
      for (std::size_t ahead = 1; ahead < cycle.size(); ++ahead) {
        const Origin next = cycle[(at + ahead) % cycle.size()];
        if (next.process != cycle[at].process) break;
        const std::optional<StepRef> holder = step_of(next);
        if (!holder || !running.contains(*holder)) continue;
        if (script.device_at(holder->step) == script.device_at(held->step) &&
            gated.insert(*held).second) {
          add_gate(held->process, {held->step, holder->step, StepState::done, true});
        }
        break;
      }
    }
  }

  void add_gate(std::size_t process, const GateOrder& gate) {
    const Script& script = scripts_.processes[process];
    if (script.call_at(gate.before).stream == script.call_at(gate.awaited).stream) return;  // S1
    const auto steps = script.steps.begin();
    if (!gate.is_on_cycle && gate.awaited > gate.before &&
        (gate.awaited - gate.before > kLookAheadSteps ||
         std::any_of(steps + gate.before, steps + gate.awaited, may_wait_for_gates))) {
      ++steering.orders_dropped;
      return;
    }
    steering.gates[process].push_back(gate);
  }

  const Job& job_;
  const Scripts& scripts_;
  std::unordered_map<const Worker*, std::size_t> processes_;
  std::map<StepRef, std::shared_ptr<Unit>> units_;
  std::map<std::pair<std::size_t, std::int32_t>, Device> devices_;
  std::map<Ticket, StepKind> kinds_;
  std::set<StepRef> started_;
};

}  // namespace

Steering steer(const Job& job, const Scripts& scripts, const Schedule& schedule) {
  Helm helm(job, scripts);
  Machine machine(schedule.rules, Release::at_once, &helm);
  play(job, machine, *make_scheduler(schedule, job));
  helm.steering.is_stuck = !machine.is_idle();
  for (const Deadlock& deadlock : machine.standstill().deadlocks) helm.close(deadlock);
  for (std::vector<GateOrder>& gates : helm.steering.gates) {
    std::ranges::stable_sort(gates, {}, &GateOrder::before);
  }
  return std::move(helm.steering);
}

}  // namespace ranktape::gpu
