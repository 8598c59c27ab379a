// Replays a trace on GPUs, and sets what happened beside what the checker expects.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "check/report.hpp"
#include "replay/gpu/plan.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct GpuReplayOptions {
  std::uint64_t seed = 0;
  std::uint64_t count = 1;           // of seeds, from `seed` upward
  std::optional<Schedule> schedule;  // in place of both
  gpu::Patience patience;
  std::string rendezvous;  // HOST:PORT; empty for the launcher's
};

// Under a launcher, only task 0 gets the report. Throws GpuReplayUnavailable.
std::optional<Report> replay_trace_on_gpus(const Trace& trace, const GpuReplayOptions& options);

}  // namespace ranktape
