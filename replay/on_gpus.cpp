#include "replay/on_gpus.hpp"

#include "check/check.hpp"
#include "replay/gpu/supervisor.hpp"
#include "replay/gpu/unavailable.hpp"
#include "replay/on_gpus_report.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

// What all of a launcher's tasks must agree on.
std::uint64_t errand_of(const Trace& trace, const GpuReplayOptions& options) {
  std::uint64_t errand = hash_of(options.seed, options.count, options.patience.hang_after.count(),
                                 options.patience.gate_budget.count(),
                                 hash_text(options.schedule ? to_string(*options.schedule) : ""));
  for (const Tape& tape : trace.tapes) {
    errand = hash_of(errand, tape.id, tape.events.size());
    for (const Event& event : tape.events) {
      if (const auto* call = event.as<Call>()) errand = hash_mix(errand, call->signature.count);
    }
  }
  return errand;
}

// Tries one seed after another, until a run goes wrong. Only the leader's result is whole.
GpuRuns run_seeds(const gpu::Plan& plan, const gpu::Seating& seating,
                  const GpuReplayOptions& options, gpu::Crew& crew) {
  GpuRuns runs{.first_seed = options.schedule ? options.schedule->seed : options.seed};
  const std::uint64_t count = options.schedule ? 1 : options.count;
  for (bool is_well = true; is_well && runs.count < count;) {
    runs.last = supervise({plan, runs.first_seed + runs.count++, options.patience}, seating, crew);
    is_well = runs.last.ending == gpu::Run::Ending::finished;
    for (const gpu::Standing& process : runs.last.processes) {
      runs.digest = hash_mix(runs.digest, process.digest);
      is_well &= process.wrong_elements == 0;
    }
    is_well = crew.share(is_well);
  }
  return runs;
}

}  // namespace

std::optional<Report> replay_trace_on_gpus(const Trace& trace, const GpuReplayOptions& options) {
  if (trace.source.kind != "tapes") {
    throw GpuReplayUnavailable(
        trace.source.kind +
        " lack the streams and waits that a replay on GPUs needs; --on sim replays them");
  }
  const gpu::Post post = gpu::find_post(options.rendezvous);
  const std::vector<Job> jobs = split_into_jobs(trace);
  if (jobs.empty()) throw GpuReplayUnavailable("the trace holds no NCCL call to replay");
  std::vector<gpu::Plan> plans;
  plans.reserve(jobs.size());
  for (const Job& job : jobs) plans.emplace_back(job, options.schedule);

  gpu::Crew crew(post, errand_of(trace, options));
  const std::vector<gpu::Census> tasks = crew.share(crew.gather(gpu::take_census()));
  std::vector<GpuJob> replayed;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const gpu::Seating seating = seat(plans[index].scripts, tasks);
    replayed.push_back(
        {jobs[index], plans[index], seating, run_seeds(plans[index], seating, options, crew)});
  }
  if (!crew.leads()) return std::nullopt;

  Report report = check_trace(trace, {.schedule = options.schedule});
  add_gpu_replay(trace.catalog, replayed, options.patience, report);
  return report;
}

}  // namespace ranktape
