#include <CLI/CLI.hpp>
#include <memory>

#include "cli/command.hpp"
#include "cli/numbers.hpp"
#include "replay/on_gpus.hpp"
#include "replay/simulated.hpp"
#include "traces/reader.hpp"

namespace ranktape::cli {
namespace {

struct Options {
  std::string path;
  std::string back_end = "sim";
  std::uint64_t seed = 0;
  std::uint64_t schedule_count = 1;
  std::string schedule;
  std::uint64_t hang_after_seconds = GpuReplayOptions{}.hang_after.count();
  bool as_json = false;
};

Report replay(const Options& options) {
  if (options.back_end == "gpu") {
    if (!options.schedule.empty() || options.schedule_count > 1) {
      throw std::invalid_argument(
          "GPUs keep their own schedule; --schedule and --schedules need --on sim");
    }
    return replay_trace_on_gpus(read_trace({options.path}),
                                {options.seed, std::chrono::seconds(options.hang_after_seconds)});
  }
  const std::optional<Schedule> schedule =
      options.schedule.empty() ? Schedule{options.seed} : parse_schedule(options.schedule);
  if (!schedule) {
    throw std::invalid_argument("--schedule: '" + options.schedule +
                                "' is no schedule string of this release");
  }
  return replay_on_machine(read_trace({options.path}), *schedule, options.schedule_count);
}

}  // namespace

Action add_replay(CLI::App& command) {
  constexpr std::uint64_t kSecondsMax = 1'000'000;
  const auto options = std::make_shared<Options>();
  command.footer(
      "Exits with 0 if clean, 1 on an error, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape replay trace --on sim --seed 7");
  command.add_option("PATH", options->path, "A trace's folder")->type_name("")->required();
  command.add_option("--on", options->back_end, "The simulated machine, or CUDA and NCCL [sim]")
      ->type_name("")
      ->check(CLI::IsMember({"sim", "gpu"}));
  CLI::Option* seed =
      command.add_option("--seed", options->seed, "Picks the schedule, or on GPUs the inputs [0]")
          ->type_name("S")
          ->transform(whole_number());
  CLI::Option* count = command
                           .add_option("--schedules", options->schedule_count,
                                       "Try this many seeds, from S upward [1]")
                           ->type_name("N")
                           ->transform(whole_number(1));
  command.add_option("--schedule", options->schedule, "Repeat the schedule that a finding gave")
      ->type_name("STRING")
      ->excludes(seed, count);
  command
      .add_option("--hang-after", options->hang_after_seconds,
                  "On GPUs, give up when nothing finishes for this long [30]")
      ->type_name("SECONDS")
      ->transform(whole_number(1, kSecondsMax));
  command.add_flag("--json", options->as_json, "Print the report as JSON");
  return [options] { return print_report(replay(*options), {options->path}, options->as_json); };
}

}  // namespace ranktape::cli
