// replay.cu, in the form that CUDA's driver loads. Each kernel takes one structure, by value.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/pacing.hpp"
#include "kernels/payload.hpp"

namespace ranktape::kernels {

// PTX that any driver from CUDA 12.0 compiles, for any GPU from Volta.
const char* replay_ptx();

inline constexpr const char* kFillKernel = "ranktape_fill";
inline constexpr const char* kVerifyKernel = "ranktape_verify";
inline constexpr const char* kDelayKernel = "ranktape_delay";
inline constexpr const char* kGateKernel = "ranktape_gate";

// Delays and gates run as one thread.
struct Grid {
  std::uint32_t blocks = 1;
  std::uint32_t threads = 1;
};

// For a Fill or a Verify, in whole warps.
constexpr Grid grid_for(std::uint64_t count) {
  constexpr std::uint64_t kThreads = 256;
  constexpr std::uint64_t kElementsPerBlock = 4 * kThreads;
  constexpr std::uint64_t kBlocksMax = 1024;
  return {static_cast<std::uint32_t>(std::min(count / kElementsPerBlock + 1, kBlocksMax)),
          kThreads};
}

}  // namespace ranktape::kernels
