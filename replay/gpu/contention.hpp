// Which calls of a replay may find their data overwritten.
//
// A replay fills a call's input just before it, and reads its output just after, both in the call's
// stream. For that long, the call needs both buffers to itself. Only CUDA's own order counts here,
// and not the legacy stream's: what NCCL orders is the call, not the kernels around it, and ranks
// that share a process and a GPU get non-blocking streams.
#pragma once

#include <cstddef>
#include <vector>

#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

// By step.
struct Contention {
  std::vector<bool> is_contended;
  // The first call of its launch that sends the same buffer in the same stream; usually itself.
  std::vector<std::size_t> input_of;
};

Contention find_contention(const Script& script);

}  // namespace ranktape::gpu
