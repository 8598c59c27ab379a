#include "replay/gpu/payloads.hpp"

#include <algorithm>

#include "sim/calls.hpp"

namespace ranktape::gpu {

Payloads::Payloads(const Libraries& api, const Trial& trial, std::size_t process,
                   const Devices& devices, const Board& board, std::uint32_t sharers)
    : api_(api),
      script_(trial.plan.scripts.processes[process]),
      predictions_(trial.plan.predictions.processes[process]),
      seed_(trial.seed),
      devices_(devices),
      board_(board),
      buffers_(plan_buffers(script_, Aliasing::as_recorded)) {
  if (!fits(sharers)) {
    buffers_ = plan_buffers(script_, Aliasing::within_launches);
    board.process().reuses_memory = true;
  }
  for (const BufferPlan::Area& area : buffers_.areas) {
    devices.select(area.device);
    areas_.push_back(static_cast<std::byte*>(devices.allocate(area.bytes)));
  }
  for (const std::int32_t device : script_.devices) {
    const kernels::Tally empty;
    devices.select(device);
    tallies_[device] = static_cast<kernels::Tally*>(devices.allocate(sizeof empty));
    api.check(api.cudaMemcpy(tallies_[device], &empty, sizeof empty, cudaMemcpyHostToDevice));
  }
  devices.synchronize_all();  // S5: the tallies may not have arrived
}

bool Payloads::fits(std::uint32_t sharers) const {
  return std::ranges::all_of(script_.devices, [&](std::int32_t device) {
    std::size_t free = 0;
    std::size_t total = 0;
    devices_.select(device);
    api_.check(api_.cudaMemGetInfo(&free, &total));
    return buffers_.bytes_on(device) <= free / sharers / 4 * 3;  // the rest is for NCCL
  });
}

kernels::Signal Payloads::signal_for(std::size_t step, StepState state) const {
  return {devices_.map(script_.call_at(step).stream, board_.step_cell(step)),
          static_cast<std::uint32_t>(state)};
}

// M5: a call that NCCL drops orders nothing, but a kernel in the legacy stream would.
Payloads::Pointers Payloads::fill(std::size_t step) const {
  const Call& call = script_.call_at(step);
  kernels::Fill fill = fill_for(script_, step, predictions_[step], seed_);
  fill.data = address_of(buffers_.calls[step].send);
  fill.signal = signal_for(step, StepState::started);
  if (!is_dropped(call.signature, Backend::nccl)) devices_.launch(call.stream, fill);
  return {fill.data, address_of(buffers_.calls[step].receive)};
}

void Payloads::verify(std::size_t step) const {
  const Call& call = script_.call_at(step);
  if (is_dropped(call.signature, Backend::nccl)) return board_.mark(step, StepState::done);
  kernels::Verify verify = verify_for(script_, step, predictions_[step], seed_);
  verify.data = address_of(buffers_.calls[step].receive);
  verify.tally = tallies_.at(script_.device_at(step));
  verify.signal = signal_for(step, StepState::done);
  devices_.launch(call.stream, verify);
}

kernels::Tally Payloads::read_tally() const {
  kernels::Tally sum;
  for (const auto& [device, on_device] : tallies_) {
    kernels::Tally tally;
    devices_.select(device);
    api_.check(api_.cudaMemcpy(&tally, on_device, sizeof tally, cudaMemcpyDeviceToHost));
    sum.digest += tally.digest;
    sum.wrong += tally.wrong;
    sum.first_wrong = std::min(sum.first_wrong, tally.first_wrong);
  }
  return sum;
}

}  // namespace ranktape::gpu
