// Replays a trace on GPUs, and sets what happened beside what the checker expects.
#pragma once

#include "check/check.hpp"
#include "replay/gpu/gpu_replay.hpp"

namespace ranktape {

// Throws GpuReplayUnavailable.
Report replay_trace_on_gpus(const Trace& trace, const GpuReplayOptions& options);

}  // namespace ranktape
