// The part of `ranktape replay` that belongs to `--on gpu`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "cli/command.hpp"
#include "sim/schedule.hpp"
#include "traces/trace.hpp"

namespace ranktape::cli {

struct ReplayRequest {
  std::uint64_t seed = 0;
  std::uint64_t count = 1;  // of seeds, from `seed` upward
  std::optional<Schedule> schedule;
  // Under a launcher, every rank loads the trace, and only rank 0 prints.
  std::function<Trace()> load;
  std::function<int(Report)> print;  // returns the exit status
};

// Declares the options of `--on gpu`, and returns what replays and gives the exit status.
using GpuAction = std::function<int(const ReplayRequest&)>;
GpuAction add_gpu_options(CLI::App& command);

}  // namespace ranktape::cli
