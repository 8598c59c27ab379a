// Where each call's data lies, and what it starts as.
//
// Inputs are windows into one constant pattern for each device and datatype. Outputs go to an area
// for each thread and stream, which the stream's order makes safe to reuse from launch to launch.
// So memory follows the largest launch, and not the length of the trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

using AreaKey = std::pair<ThreadId, StreamId>;
using PatternKey = std::pair<std::int32_t, DataType>;  // device and type

// In bytes.
struct Placement {
  std::uint64_t send_bytes = 0;
  std::uint64_t receive_bytes = 0;
  std::uint64_t pattern_offset = 0;
  std::uint64_t receive_offset = 0;  // in the area
  bool is_in_place = false;
  std::uint64_t send_offset = 0;  // in the area, where an in-place call's input is copied first
};

struct BufferPlan {
  std::vector<Placement> calls;  // in the order of the script's Call steps
  std::map<AreaKey, std::uint64_t> area_bytes;
  std::map<PatternKey, std::uint64_t> pattern_bytes;
};

BufferPlan plan_buffers(const Script& script, std::uint64_t seed);

// One element's bits, for 0 or a small power of two.
std::uint64_t encode(DataType type, unsigned value);

// Elements of 0, 1, 2 and 4. Their sums and products are exact on a few ranks in every datatype of
// 16 bits or more, so that the order of reduction does not show in the digest (D4).
std::vector<std::byte> make_pattern(DataType type, std::uint64_t bytes, std::uint64_t seed);

}  // namespace ranktape::gpu
