#include "cli/replay_gpu.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/numbers.hpp"
#include "replay/on_gpus.hpp"

namespace ranktape::cli {

GpuAction add_gpu_options(CLI::App& command) {
  constexpr std::uint64_t kSecondsMax = 1'000'000;
  const auto seconds = std::make_shared<std::uint64_t>(GpuReplayOptions{}.hang_after.count());
  command
      .add_option("--hang-after", *seconds,
                  "On GPUs, give up when nothing finishes for this long [30]")
      ->type_name("SECONDS")
      ->transform(whole_number(1, kSecondsMax));
  return [seconds](const ReplayRequest& request) {
    if (request.schedule || request.count > 1) {
      throw std::invalid_argument(
          "GPUs keep their own schedule; --schedule and --schedules need --on sim");
    }
    return request.print(
        replay_trace_on_gpus(request.load(), {request.seed, std::chrono::seconds(*seconds)}));
  };
}

}  // namespace ranktape::cli
