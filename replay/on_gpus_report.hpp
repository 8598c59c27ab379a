// Judges and words what a replay on GPUs did.
#pragma once

#include <cstdint>
#include <vector>

#include "check/report.hpp"
#include "replay/gpu/supervisor.hpp"

namespace ranktape {

// Of successive seeds. All but the last went well.
struct GpuRuns {
  std::uint64_t first_seed = 0;
  std::uint64_t count = 0;
  std::uint64_t digest = 0;
  gpu::Run last;
};

struct GpuJob {
  const Job& job;
  const gpu::Plan& plan;
  gpu::Seating seating;
  GpuRuns runs;
};

// `report` is the checker's, under the schedule if there was one.
void add_gpu_replay(const Catalog& catalog, const std::vector<GpuJob>& jobs,
                    const gpu::Patience& patience, Report& report);

}  // namespace ranktape
