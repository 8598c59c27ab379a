#include <CLI/CLI.hpp>
#include <memory>

#include "cli/command.hpp"
#include "cli/numbers.hpp"
#include "cli/replay_gpu.hpp"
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
  bool as_json = false;
};

ReplayRequest request_of(const Options& options) {
  ReplayRequest request{options.seed, options.schedule_count};
  if (!options.schedule.empty() && !(request.schedule = parse_schedule(options.schedule))) {
    throw std::invalid_argument("--schedule: '" + options.schedule +
                                "' is no schedule string of this release");
  }
  request.load = [&options] { return read_trace({options.path}); };
  request.print = [&options](const Report& report) {
    return print_report(report, {options.path}, options.as_json);
  };
  return request;
}

int replay_on_sim(const ReplayRequest& request) {
  return request.print(replay_on_machine(
      request.load(), request.schedule.value_or(Schedule{request.seed}), request.count));
}

}  // namespace

Action add_replay(CLI::App& command) {
  const auto options = std::make_shared<Options>();
  command.footer(
      "Exits with 0 if clean, 1 on an error, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape replay trace --on sim --seed 7");
  command.add_option("PATH", options->path, "A trace's folder")->type_name("")->required();
  command.add_option("--on", options->back_end, "The simulated machine, or CUDA and NCCL [sim]")
      ->type_name("")
      ->check(CLI::IsMember({"sim", "gpu"}));
  CLI::Option* seed =
      command.add_option("--seed", options->seed, "Picks the schedule, or on GPUs the delays [0]")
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
  command.add_flag("--json", options->as_json, "Print the report as JSON");
  return [options, replay_on_gpus = add_gpu_options(command)] {
    const ReplayRequest request = request_of(*options);
    return options->back_end == "gpu" ? replay_on_gpus(request) : replay_on_sim(request);
  };
}

}  // namespace ranktape::cli
