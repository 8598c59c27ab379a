#include "replay/on_gpus.hpp"

#include <fmt/format.h>

#include "check/words.hpp"
#include "traces/hash.hpp"

namespace ranktape {

Report replay_trace_on_gpus(const Trace& trace, const GpuReplayOptions& options) {
  const std::vector<Job> jobs = split_into_jobs(trace);
  if (jobs.empty()) throw GpuReplayUnavailable("the trace holds no NCCL call to replay");

  Report report = check_trace(trace);
  Report::Replay replay{.schedules = 1, .digest = 0};
  for (const Job& job : jobs) {
    const GpuReplayResult result = replay_on_gpus(job, options);
    replay.back_end = result.is_virtual ? "virtual-gpu" : "gpu";
    const bool has_finished = result.ending == GpuReplayResult::Ending::finished;
    if (!has_finished) replay.digest.reset();
    if (replay.digest) replay.digest = hash_mix(*replay.digest, result.digest);
    const std::string outcome =
        has_finished
            ? fmt::format("{} reissued, and all finished", count_of(result.calls, "call"))
            : fmt::format("the replay {}: {}",
                          result.ending == GpuReplayResult::Ending::hung ? "hung" : "failed",
                          result.detail);
    // A hang that the trace does not explain may be the replay's own, or this machine's.
    const bool is_surprise = !has_finished && report.verdict != Verdict::faulty;
    (is_surprise ? report.unknowns : replay.notes).push_back(outcome);
    replay.notes.insert(replay.notes.end(), result.notes.begin(), result.notes.end());
  }
  report.replay = std::move(replay);
  report.conclude();
  return report;
}

}  // namespace ranktape
