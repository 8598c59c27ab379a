// Reissues a recorded job's calls through the CUDA and NCCL APIs, a process for each tape.
#pragma once

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "traces/job.hpp"

namespace ranktape {

// The replay cannot start: no GPU, no NCCL, a trace with no NCCL call. One line, with the way on.
struct GpuReplayUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct GpuReplayOptions {
  std::uint64_t seed = 0;  // decides the inputs' values
  // With no call finishing for this long, the ranks are ended and the replay has hung.
  std::chrono::seconds hang_after{30};
};

struct GpuReplayResult {
  enum class Ending : std::uint8_t { finished, hung, failed };

  Ending ending = Ending::finished;
  std::string detail;  // for `hung` and `failed`: which ranks, in which calls, with which error
  std::uint64_t calls = 0;         // how many were reissued
  std::uint64_t digest = 0;        // of the values that the calls left; 0 unless it finished
  bool is_virtual = false;         // the GPUs were those of `ranktape sim`
  std::vector<std::string> notes;  // what differs from the recording: shared GPUs, skipped calls
};

// Call it before this process has used CUDA. It leaves no process behind.
GpuReplayResult replay_on_gpus(const Job& job, const GpuReplayOptions& options);

}  // namespace ranktape
