#include "replay/gpu/pacer.hpp"

#include <algorithm>
#include <thread>

#include "sim/calls.hpp"

namespace ranktape::gpu {
namespace {

std::uint64_t in_nanoseconds(std::chrono::nanoseconds time) { return time.count(); }

}  // namespace

Pacer::Pacer(const Trial& trial, std::size_t process, const Devices& devices, const Board& board)
    : script_(trial.plan.scripts.processes[process]),
      devices_(devices),
      board_(board),
      patience_(trial.patience),
      gates_(trial.plan.gates_of(process)) {
  if (trial.has_delays()) pauses_ = plan_delays(trial.plan.scripts, process, trial.seed);
}

void Pacer::hold_up(std::size_t step) const {
  const Call& call = script_.call_at(step);
  if (is_dropped(call.signature, Backend::nccl)) return;  // M5
  if (const auto found = pauses_.find(step); found != pauses_.end()) {
    const Pause& pause = found->second;
    std::this_thread::sleep_for(pause.on_host);
    if (pause.in_stream.count() != 0) {
      devices_.launch(call.stream, kernels::Delay{in_nanoseconds(pause.in_stream)});
    }
  }
  const auto first = std::ranges::lower_bound(gates_, step, {}, &GateOrder::before);
  const auto last = std::ranges::upper_bound(gates_, step, {}, &GateOrder::before);
  for (const GateOrder& gate : std::span(first, last)) {
    // A gate that makes the deadlock must outlast the supervisor's wait for it.
    const auto budget = patience_.gate_budget + patience_.hang_after * (gate.is_on_cycle ? 2 : 0);
    devices_.launch(
        call.stream,
        kernels::Gate{.awaited = devices_.map(call.stream, board_.step_cell(gate.awaited)),
                      .least = static_cast<std::uint32_t>(gate.until),
                      .release = devices_.map(call.stream, board_.release_cell()),
                      .budget_nanoseconds = in_nanoseconds(budget),
                      .state = devices_.map(call.stream, board_.gate_cell(&gate - gates_.data()))});
  }
}

}  // namespace ranktape::gpu
