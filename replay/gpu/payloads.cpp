#include "replay/gpu/payloads.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "traces/hash.hpp"

namespace ranktape::gpu {
namespace {

std::byte* allocate(const Libraries& api, std::uint64_t bytes, Memory kind) {
  void* memory = nullptr;
  const cudaError_t error = kind == Memory::device
                                ? api.cudaMalloc(&memory, bytes)
                                : api.cudaHostAlloc(&memory, bytes, cudaHostAllocDefault);
  if (error != cudaSuccess) {
    throw std::runtime_error(fmt::format("cannot allocate {} bytes of {} memory: {}", bytes,
                                         kind == Memory::device ? "GPU" : "pinned",
                                         api.cudaGetErrorString(error)));
  }
  return static_cast<std::byte*>(memory);
}

}  // namespace

Payloads::Payloads(const Libraries& api, const Script& script, const Devices& devices,
                   const Board& board, std::uint64_t seed)
    : api_(api), script_(script), devices_(devices) {
  const BufferPlan plan = plan_buffers(script, seed);
  for (const auto& [key, bytes] : plan.pattern_bytes) {
    const auto [device, type] = key;
    devices.select(device);
    patterns_[key] = allocate(api, bytes, Memory::device);
    const auto values = make_pattern(type, bytes, hash_of(seed, script.worker->rank_on(device)));
    api.check(api.cudaMemcpy(patterns_[key], values.data(), bytes, cudaMemcpyHostToDevice));
  }
  std::map<AreaKey, Area> areas;
  for (const auto& [key, bytes] : plan.area_bytes) {
    devices.select(script.streams.at(key.second).device);
    areas[key] = {allocate(api, bytes, Memory::device), allocate(api, bytes, Memory::pinned)};
  }
  devices.synchronize_all();  // S5: the patterns may not have arrived

  std::map<std::int32_t, std::uint64_t> ordinals;  // by rank
  for (std::size_t step = 0; step < script.steps.size(); ++step) {
    const Event& event = *script.steps[step];
    const auto* call = event.as<Call>();
    if (call == nullptr) continue;
    const std::int32_t rank = script.rank_at(step);
    payloads_.push_back({&board, step, hash_of(rank, ordinals[rank]++),
                         plan.calls[payloads_.size()], areas.at({event.thread, call->stream})});
  }
}

std::size_t Payloads::index_of(std::size_t step) const {
  return std::ranges::lower_bound(payloads_, step, {}, &Payload::step) - payloads_.begin();
}

Payloads::Pointers Payloads::prepare(std::size_t step) const {
  const Call& call = *script_.steps[step]->as<Call>();
  const Payload& payload = payloads_[index_of(step)];
  const Placement& at = payload.placement;
  const std::byte* input =
      patterns_.at({script_.comms.at(call.comm).device, call.signature.type}) + at.pattern_offset;
  std::byte* receive = payload.area.device + at.receive_offset;
  if (!at.is_in_place) return {input, receive};

  std::byte* send = payload.area.device + at.send_offset;
  if (at.send_bytes != 0) {
    api_.check(api_.cudaMemcpyAsync(send, input, at.send_bytes, cudaMemcpyDeviceToDevice,
                                    devices_.use(call.stream)));
  }
  return {send, receive};
}

void Payloads::collect(std::size_t step) {
  Payload& payload = payloads_[index_of(step)];
  const Placement& at = payload.placement;
  cudaStream_t stream = devices_.use(script_.steps[step]->as<Call>()->stream);
  if (at.receive_bytes != 0) {
    api_.check(api_.cudaMemcpyAsync(payload.area.host + at.receive_offset,
                                    payload.area.device + at.receive_offset, at.receive_bytes,
                                    cudaMemcpyDeviceToHost, stream));
  }
  api_.check(api_.cudaLaunchHostFunc(stream, digest, &payload));
}

// S7: it holds up the stream, so the next launch cannot overwrite what it reads.
void Payloads::digest(void* payload) {
  const auto& [board, step, salt, at, area] = *static_cast<const Payload*>(payload);
  board->process.digest += hash_bytes(area.host + at.receive_offset, at.receive_bytes, salt);
  board->finish(step);
}

}  // namespace ranktape::gpu
