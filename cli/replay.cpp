#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <memory>

#include "check/words.hpp"
#include "cli/command.hpp"
#include "cli/junit_option.hpp"
#include "cli/numbers.hpp"
#include "cli/replay_cuts.hpp"
#include "cli/replay_gpu.hpp"
#include "cli/schedule_option.hpp"
#include "replay/gpu/launcher.hpp"
#include "replay/simulated.hpp"
#include "traces/import/open.hpp"

namespace ranktape::cli {
namespace {

// An exhaustive search stops here, unless --schedules says otherwise.
constexpr std::uint64_t kExhaustiveCount = 100'000;

const std::map<std::string, Strategy> kStrategies{{"random", Strategy::uniform},
                                                  {"pct", Strategy::priorities},
                                                  {"stragglers", Strategy::stragglers},
                                                  {"exhaustive", Strategy::path}};

struct Options {
  std::string path;
  std::string back_end = "sim";
  std::uint64_t seed = 0;
  std::uint64_t schedule_count = 1;
  std::optional<Schedule> schedule;
  std::string scheduler;
  bool is_strict = false;
  bool as_json = false;
};

ReplayRequest request_of(const Options& options, const JunitOption& junit) {
  ReplayRequest request{options.seed, options.schedule_count, options.schedule};
  request.load = [&options] { return open_evidence({options.path}); };
  request.print = [&options, &junit](const Report& report) {
    const int status = print_report(report, {options.path}, options.as_json);
    junit.write(report, {options.path});
    return status;
  };
  return request;
}

// A string from another trace would hold nothing back, and so seem to show that a race is gone.
ReplayRequest with_fitting_schedule(ReplayRequest request) {
  if (!request.schedule) return request;
  request.load = [load = request.load, schedule = *request.schedule] {
    Trace trace = load();
    if (fits_trace(schedule, trace)) return trace;
    throw std::invalid_argument(
        "--schedule: this string cites work that the trace does not hold, so it is of another "
        "trace, or a cut left that work out; ranktape check gives this trace's own strings");
  };
  return request;
}

void mention_unused_options(const CLI::App& command) {
  std::vector<std::string> unused;
  for (const char* name : {"--hang-after", "--gate-budget", "--rendezvous"}) {
    if (command.count(name) > 0) unused.emplace_back(name);
  }
  if (unused.empty()) return;
  std::cerr << "ranktape: " << join_words(unused) << (unused.size() == 1 ? " has" : " have")
            << " no effect without --on gpu\n";
}

int replay_on_sim(const CLI::App& command, const ReplayRequest& request, const Options& options,
                  const JunitOption& junit) {
  mention_unused_options(command);
  if (request.schedule) {
    return request.print(replay_on_machine(request.load(), *request.schedule, options.is_strict));
  }
  Exploration exploration{request.seed, request.count, std::nullopt, options.is_strict};
  if (!options.scheduler.empty()) exploration.strategy = kStrategies.at(options.scheduler);
  if (exploration.strategy == Strategy::path) {
    if (command.count("--schedules") == 0) exploration.count = kExhaustiveCount;
  } else if (exploration.count > 1) {
    const gpu::Post post = gpu::find_batch_task();
    exploration.task = post.task;
    exploration.tasks = post.tasks;
    if (post.tasks > 1) junit.number_file(post.task);
  }
  return request.print(explore_on_machine(request.load(), exploration));
}

}  // namespace

Action add_replay(CLI::App& command) {
  const auto options = std::make_shared<Options>();
  command.footer(
      "Exits with 0 if clean, 1 on an error, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape replay trace --schedules 1000\n"
      "  ranktape replay trace --schedules 100 --junit results.xml");
  command.add_option("PATH", options->path, "A folder of tapes, Flight Recorder dumps or logs")
      ->type_name("")
      ->required();
  command.add_option("--on", options->back_end, "The simulated machine, or CUDA and NCCL [sim]")
      ->type_name("sim|gpu")
      ->check(CLI::IsMember({"sim", "gpu"}).description(""));
  CLI::Option* seed =
      command.add_option("--seed", options->seed, "Picks the schedule, or on GPUs the delays [0]")
          ->type_name("S")
          ->transform(whole_number());
  CLI::Option* count = command
                           .add_option("--schedules", options->schedule_count,
                                       "Try this many, with seeds from S upward [1]")
                           ->type_name("N")
                           ->transform(whole_number(1));
  CLI::Option* scheduler =
      command
          .add_option("--scheduler", options->scheduler,
                      "Use only random, pct, stragglers or exhaustive [all in turn]")
          ->type_name("NAME")
          ->check(CLI::IsMember(kStrategies).description(""));
  add_schedule_option(command, options->schedule, "Repeat the schedule that a finding gave")
      ->excludes(seed, count, scheduler);
  command.add_flag("--strict", options->is_strict,
                   "Also flag what NCCL merely does not promise, and let kernels overtake");
  command.add_flag("--json", options->as_json, "Print the report as JSON");
  return [options, &command, junit = JunitOption(command), with_cuts = add_cut_options(command),
          replay_on_gpus = add_gpu_options(command)] {
    return junit.run({options->path}, [&] {
      const ReplayRequest request =
          with_fitting_schedule(with_cuts(request_of(*options, junit), options->is_strict));
      if (options->back_end == "sim") return replay_on_sim(command, request, *options, junit);
      if (!options->scheduler.empty() || options->is_strict) {
        throw std::invalid_argument("--scheduler and --strict need --on sim");
      }
      return replay_on_gpus(request);
    });
  };
}

}  // namespace ranktape::cli
