#include "replay/gpu/buffers.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "sim/calls.hpp"

namespace ranktape::gpu {
namespace {

constexpr std::uint64_t kAlignment = 256;  // cudaMalloc's

std::uint64_t aligned(std::uint64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// A kernel faults on an element that is not aligned.
Buffer buffer_at(std::uint64_t address, std::uint64_t elements, std::uint64_t element_bytes) {
  const bool is_real = address % element_bytes == 0 && address >> 63U == 0;
  return {is_real ? address : 0, elements * element_bytes};
}

struct Tenant {
  Buffer buffer;
  BufferPlan::Spot* spot;
};

// Closes the gaps between the buffers, and keeps their overlaps and their alignment, by which NCCL
// picks its code.
void pack(std::vector<Tenant>& tenants, std::size_t area, BufferPlan& plan) {
  std::ranges::stable_sort(tenants, {}, [](const Tenant& each) { return each.buffer.address; });
  std::uint64_t used = 0;
  std::uint64_t shift = 0;  // from an address to its offset
  std::uint64_t end = 0;
  for (const auto& [buffer, spot] : tenants) {
    if (buffer.address == 0 || buffer.address > end) {
      shift = aligned(used) + buffer.address % kAlignment - buffer.address;
    }
    *spot = {area, buffer.address + shift};
    used = std::max(used, buffer.end() + shift + (buffer.bytes == 0 ? 1 : 0));
    if (buffer.address != 0) end = std::max(end, buffer.end());
  }
  plan.areas[area].bytes = std::max(plan.areas[area].bytes, used);
}

}  // namespace

CallBuffers buffers_of(const Script& script, std::size_t step) {
  const Call& call = script.call_at(step);
  const Membership& member = script.comms.at(call.comm);
  const BufferSizes sizes = buffer_sizes(call.signature, member.size, member.rank);
  const std::uint64_t element = size_of(call.signature.type);
  return {buffer_at(call.send_address, sizes.send, element),
          buffer_at(call.receive_address, sizes.receive, element)};
}

bool overlaps_itself(const Script& script, std::size_t step) {
  const auto [send, receive] = buffers_of(script, step);
  if (send.address == 0 || receive.address == 0 ||
      std::max(send.address, receive.address) >= std::min(send.end(), receive.end())) {
    return false;
  }
  const Call& call = script.call_at(step);
  if (call.signature.function == Function::all_to_all) return true;
  const auto rank = static_cast<std::uint64_t>(script.comms.at(call.comm).rank);
  const auto& [part, whole] =
      std::minmax(send, receive,
                  [](const Buffer& one, const Buffer& other) { return one.bytes < other.bytes; });
  return part.address != whole.address + (part.bytes == whole.bytes ? 0 : rank * part.bytes);
}

std::uint64_t BufferPlan::bytes_on(std::int32_t device) const {
  std::uint64_t bytes = 0;
  for (const Area& area : areas) bytes += area.device == device ? area.bytes : 0;
  return bytes;
}

BufferPlan plan_buffers(const Script& script, Aliasing aliasing) {
  BufferPlan plan;
  plan.calls.resize(script.steps.size());
  std::map<std::int32_t, std::vector<Tenant>> lasting;  // by device
  std::map<std::pair<ThreadId, StreamId>, std::size_t> reused_areas;
  for (const Launch& launch : script.launches) {
    std::map<StreamId, std::vector<Tenant>> passing;
    for (const std::size_t step : launch.calls) {
      const CallBuffers buffers = buffers_of(script, step);
      for (const Tenant& tenant : {Tenant{buffers.send, &plan.calls[step].send},
                                   Tenant{buffers.receive, &plan.calls[step].receive}}) {
        const bool lasts = aliasing == Aliasing::as_recorded && tenant.buffer.address != 0;
        (lasts ? lasting[script.device_at(step)] : passing[script.call_at(step).stream])
            .push_back(tenant);
      }
    }
    for (auto& [stream, tenants] : passing) {
      const auto [area, is_new] =
          reused_areas.try_emplace({script.steps[launch.end]->thread, stream}, plan.areas.size());
      if (is_new) plan.areas.push_back({script.streams.at(stream).device});
      pack(tenants, area->second, plan);
    }
  }
  for (auto& [device, tenants] : lasting) {
    plan.areas.push_back({device});
    pack(tenants, plan.areas.size() - 1, plan);
  }
  return plan;
}

}  // namespace ranktape::gpu
