// All ranks get the same bits from an all_reduce, so for a large one they share the work.
//
// Rank 0's block of the arena holds its input, then the result, then a mark for each part of that.
// A rank copies the parts that are there, and computes the others. It waits for nobody.
#pragma once

#include <cstdint>

#include "runtime/virtual/protocol.hpp"

namespace ranktape::protocol {

// Outputs are made in parts, each hashed while it is still in the core's cache.
inline constexpr std::uint64_t kPartBytes = std::uint64_t{64} << 10U;

struct PartMark {
  enum State : std::uint64_t { kAbsent, kClaimed, kThere };
  std::uint64_t state = kAbsent;
  std::uint64_t hash = 0;
};

struct SharedResult {
  std::uint64_t parts = 0;  // 0 if the call shares nothing

  static SharedResult of(const PlacedCall& placed) {
    const Signature& signature = placed.call.signature;
    const std::uint64_t bytes = signature.count * size_of(signature.type);
    const bool pays = signature.function == Function::all_reduce && placed.size > 1;
    return {pays && bytes > kPartBytes ? (bytes + kPartBytes - 1) / kPartBytes : 0};
  }

  std::uint64_t result_offset() const { return parts * kPartBytes; }
  std::uint64_t marks_offset() const { return 2 * result_offset(); }
  std::uint64_t block_bytes() const { return marks_offset() + parts * sizeof(PartMark); }
};

}  // namespace ranktape::protocol
