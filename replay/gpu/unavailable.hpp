#pragma once

#include <stdexcept>

namespace ranktape {

// The replay cannot start: no GPU, no NCCL, a trace with no NCCL call. One line, with the way on.
struct GpuReplayUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace ranktape
