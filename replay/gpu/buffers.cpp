#include "replay/gpu/buffers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "sim/calls.hpp"
#include "sim/random.hpp"

namespace ranktape::gpu {
namespace {

constexpr std::uint64_t kAlignment = 256;  // cudaMalloc's
constexpr std::uint64_t kWindows = 64;     // in a pattern

std::uint64_t aligned(std::uint64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// M8. The offsets count from the start of the call's own part of the area.
Placement place(const Call& call, const Membership& member) {
  const Function function = call.signature.function;
  const std::uint64_t element = size_of(call.signature.type);
  const BufferSizes sizes = buffer_sizes(call.signature, member.size, member.rank);
  const std::uint64_t own_part = call.signature.count * element * member.rank;
  const bool gathers = function == Function::all_gather || function == Function::gather;
  const bool scatters = function == Function::reduce_scatter || function == Function::scatter;
  const std::uint64_t send_offset = gathers && sizes.receive != 0 ? own_part : 0;
  const std::uint64_t receive_offset = scatters && sizes.send != 0 ? own_part : 0;

  Placement placement{.send_bytes = sizes.send * element, .receive_bytes = sizes.receive * element};
  if (!is_point_to_point(function) && function != Function::all_to_all && call.send_address != 0 &&
      call.send_address - send_offset == call.receive_address - receive_offset) {
    placement.is_in_place = true;
    placement.send_offset = send_offset;
    placement.receive_offset = receive_offset;
  }
  return placement;
}

}  // namespace

BufferPlan plan_buffers(const Script& script, std::uint64_t seed) {
  struct Group {
    std::uint32_t depth = 0;
    std::map<StreamId, std::uint64_t> used;
  };
  std::map<ThreadId, Group> groups;
  std::map<CommId, std::uint64_t> ordinals;
  BufferPlan plan;
  for (const Event* step : script.steps) {
    Group& group = groups[step->thread];
    if (group.depth == 0) group.used.clear();
    if (step->as<GroupStart>() != nullptr) ++group.depth;
    if (step->as<GroupEnd>() != nullptr) --group.depth;
    const auto* call = step->as<Call>();
    if (call == nullptr) continue;

    const Membership& member = script.comms.at(call->comm);
    Placement& placement = plan.calls.emplace_back(place(*call, member));
    const std::uint64_t bytes =
        std::max(placement.is_in_place ? placement.send_bytes : 0, placement.receive_bytes);
    std::uint64_t& used = group.used[call->stream];
    placement.send_offset += used;
    placement.receive_offset += used;
    used += aligned(bytes);
    std::uint64_t& area = plan.area_bytes[{step->thread, call->stream}];
    area = std::max({area, used, kAlignment});

    placement.pattern_offset = hash_of(seed, ordinals[call->comm]++) % kWindows * kAlignment;
    std::uint64_t& pattern = plan.pattern_bytes[{member.device, call->signature.type}];
    pattern = std::max(pattern, kWindows * kAlignment + placement.send_bytes);
  }
  return plan;
}

std::uint64_t encode(DataType type, unsigned value) {
  const auto floating = [value](std::uint64_t bias, unsigned mantissa_bits) {
    return value == 0 ? 0 : (bias + std::countr_zero(value)) << mantissa_bits;
  };
  switch (type) {
    case DataType::float8_e4m3: return floating(7, 3);
    case DataType::float8_e5m2: return floating(15, 2);
    case DataType::float16: return floating(15, 10);
    case DataType::bfloat16: return floating(127, 7);
    case DataType::float32: return floating(127, 23);
    case DataType::float64: return floating(1023, 52);
    default: return value;
  }
}

std::vector<std::byte> make_pattern(DataType type, std::uint64_t bytes, std::uint64_t seed) {
  const std::array values{encode(type, 0), encode(type, 1), encode(type, 2), encode(type, 4)};
  const std::uint64_t element = size_of(type);
  std::vector<std::byte> pattern(bytes);
  Random random(seed);
  for (std::uint64_t at = 0; at + element <= bytes; at += element) {
    std::memcpy(&pattern[at], &values[random.below(values.size())], element);  // little-endian
  }
  return pattern;
}

}  // namespace ranktape::gpu
