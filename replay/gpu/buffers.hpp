// Where each call's data lies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

// As it was recorded.
struct Buffer {
  std::uint64_t address = 0;  // 0 if the trace has none that could be real
  std::uint64_t bytes = 0;

  std::uint64_t end() const { return address + bytes; }
  bool operator==(const Buffer&) const = default;
};

struct CallBuffers {
  Buffer send;
  Buffer receive;
};

// `step` is a Call.
CallBuffers buffers_of(const Script& script, std::size_t step);

// M8: whether its two buffers overlap other than in its in-place form.
bool overlaps_itself(const Script& script, std::size_t step);

enum class Aliasing : std::uint8_t {
  // Buffers overlap exactly where the recorded ones did. Memory follows the addresses in use.
  as_recorded,
  // They do so only within one launch and stream. The stream's order makes its area safe to reuse,
  // so memory follows the largest launch.
  within_launches,
};

struct BufferPlan {
  struct Area {
    std::int32_t device = 0;
    std::uint64_t bytes = 0;
  };
  struct Spot {
    std::size_t area = 0;
    std::uint64_t offset = 0;
  };
  struct Spots {
    Spot send;
    Spot receive;
  };

  std::vector<Area> areas;
  std::vector<Spots> calls;  // by step

  std::uint64_t bytes_on(std::int32_t device) const;
};

BufferPlan plan_buffers(const Script& script, Aliasing aliasing);

}  // namespace ranktape::gpu
