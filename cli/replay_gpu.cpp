#include "cli/replay_gpu.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/numbers.hpp"
#include "replay/on_gpus.hpp"

namespace ranktape::cli {
namespace {

struct Options {
  std::uint64_t hang_after_s = gpu::Patience{}.hang_after.count();
  std::uint64_t gate_budget_ms = gpu::Patience{}.gate_budget.count();
  std::string rendezvous;
};

}  // namespace

GpuAction add_gpu_options(CLI::App& command) {
  constexpr std::uint64_t kLongest = 1'000'000;
  const auto options = std::make_shared<Options>();
  command
      .add_option("--hang-after", options->hang_after_s,
                  "On GPUs, give up when nothing finishes for this long [30]")
      ->type_name("SECONDS")
      ->transform(whole_number(1, kLongest));
  command
      .add_option("--gate-budget", options->gate_budget_ms,
                  "On GPUs, how long a gate may wait to keep to --schedule [5000]")
      ->type_name("MS")
      ->transform(whole_number(1, kLongest));
  command
      .add_option("--rendezvous", options->rendezvous,
                  "On GPUs, where a launcher's tasks meet [MASTER_ADDR:MASTER_PORT+1]")
      ->type_name("HOST:PORT");
  return [options](const ReplayRequest& request) {
    const gpu::Patience patience{std::chrono::seconds(options->hang_after_s),
                                 std::chrono::milliseconds(options->gate_budget_ms)};
    const std::optional<Report> report = replay_trace_on_gpus(
        request.load(),
        {request.seed, request.count, request.schedule, patience, options->rendezvous});
    // A launcher ends all tasks once one fails, so only the one that has printed may.
    return report ? request.print(*report) : 0;
  };
}

}  // namespace ranktape::cli
