// `record` and `sim`, which differ only in whose GPUs the job gets.
#include <CLI/CLI.hpp>
#include <memory>

#include "cli/command.hpp"
#include "cli/numbers.hpp"
#include "cli/schedule_option.hpp"
#include "runtime/launch/launch.hpp"

namespace ranktape::cli {
namespace {

constexpr std::uint64_t kGpusMax = 64;

Action add_launch(CLI::App& command, const std::shared_ptr<LaunchOptions>& options) {
  command
      .add_option("-o,--output", options->output,
                  "The trace's folder [a new one in ./ranktape-traces]")
      ->type_name("DIR");
  CLI::Option* no_check = command.add_flag_callback(
      "--no-check", [options] { options->checks = false; }, "Only record");
  command
      .add_option_function<double>(
          "--hang-after", [options](double limit) { options->hang_after_seconds = limit; },
          "Report a rank that keeps others waiting this long")
      ->type_name("SECONDS")
      ->check(seconds())
      ->excludes(no_check);
  command
      .add_flag("--stop-on-error", options->stops_on_error,
                "End the job once a fault is certain; sim always does")
      ->excludes(no_check);
  command.add_flag_callback(
      "--no-fingerprints", [options] { options->takes_fingerprints = false; },
      "Do not compare replicas' values, as for a job whose replicas differ on purpose");
  command
      .add_option_function<std::uint64_t>(
          "--max-size", [options](std::uint64_t bytes) { options->max_bytes = bytes; },
          "Drop the oldest calls to keep this node's tapes within a size, such as 2G")
      ->type_name("SIZE")
      ->transform(byte_size());
  command.add_option("COMMAND", options->command, "The job, after --")->type_name("")->required();
  command.positionals_at_end();
  return [options] { return launch(*options); };
}

Injection injection_of(const std::string& text, const LaunchOptions& options) {
  try {
    return choose_injection(text, options.schedule ? options.schedule->seed : options.seed,
                            static_cast<std::int32_t>(options.virtual_gpus));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string("--inject: ") + error.what());
  }
}

}  // namespace

Action add_record(CLI::App& command) {
  command.footer(
      "Exits with the job's status, or 1 if --stop-on-error ended it.\n\n"
      "Example:\n  ranktape record -o trace -- torchrun --nproc-per-node 8 train.py");
  return add_launch(command, std::make_shared<LaunchOptions>());
}

Action add_sim(CLI::App& command) {
  const auto options = std::make_shared<LaunchOptions>();
  command.footer(
      "Exits with 1 on a fault, else with a failed job's status, else 3 if inconclusive.\n\n"
      "Example:\n  ranktape sim --gpus 4 -- torchrun --nproc-per-node 4 train.py");
  command.add_option("--gpus", options->virtual_gpus, "How many virtual GPUs the job sees")
      ->type_name("N")
      ->required()
      ->transform(whole_number(1, kGpusMax));
  CLI::Option* seed =
      command
          .add_option("--seed", options->seed,
                      "Decides what timing and NCCL would decide on GPUs; 0 is a good day [0]")
          ->type_name("S")
          ->transform(whole_number());
  add_schedule_option(command, options->schedule,
                      "Take the seed and the rules from a finding's schedule")
      ->excludes(seed);
  command.add_flag_callback(
      "--no-races", [options] { options->finds_races = false; },
      "Do not record tensor ops, so find no race with them");
  command.add_flag("--hostile", options->is_hostile,
                   "For native programs: device pointers fault on the host, and every call that "
                   "may block does");
  CLI::Option* inject =
      command
          .add_option("--inject",
                      "Kill, stall or fail a rank at one NCCL call, as in kill:rank=1,call=20. "
                      "The seed picks what is left out")
          ->type_name("FAULT");
  const Action run = add_launch(command, options);
  inject->excludes("--no-check");
  return [options, inject, run] {
    if (inject->count() > 0) options->injection = injection_of(inject->as<std::string>(), *options);
    return run();
  };
}

}  // namespace ranktape::cli
