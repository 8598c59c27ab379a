#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <memory>

#include "cli/command.hpp"
#include "cli/numbers.hpp"
#include "properties/jobs/scenarios.hpp"
#include "properties/jobs/sizing.hpp"
#include "properties/jobs/writing.hpp"
#include "traces/folder_writer.hpp"

namespace ranktape::cli {
namespace {

constexpr int kRanksMax = 1 << 17;
constexpr int kCallsMax = 10'000'000;

struct Options {
  jobs::Order order;
  std::string fault = "none";
  std::string client = "pytorch";
  std::optional<std::uint64_t> scenario;
  std::string folder;
};

const std::map<std::string, jobs::Client> kClients{{"pytorch", jobs::Client::pytorch_on_nccl},
                                                   {"gloo", jobs::Client::pytorch_on_gloo},
                                                   {"native", jobs::Client::native}};

jobs::Scenario choose_scenario(const Options& options) {
  if (options.scenario) return jobs::draw_scenario(*options.scenario);
  jobs::Order order = options.order;
  order.client = kClients.at(options.client);
  if (options.fault != "none") order.fault = jobs::fault_named(options.fault);
  return jobs::scenario_for(order);
}

}  // namespace

Action add_generate(CLI::App& command) {
  const auto options = std::make_shared<Options>();
  command.footer(
      "Prints the truth about the job as JSON. The same options give the same files.\n\n"
      "Example:\n  ranktape generate --ranks 64 --calls 1000 --fault collective-mismatch -o trace");
  CLI::Option* scenario =
      command
          .add_option("--scenario", options->scenario,
                      "The property suite's scenario of this seed, of any shape, with its faults "
                      "and damage")
          ->type_name("S")
          ->transform(whole_number());
  command.add_option("--ranks", options->order.ranks, "How many ranks [4]")
      ->type_name("N")
      ->transform(whole_number(2, kRanksMax))
      ->excludes(scenario);
  command
      .add_option("--calls", options->order.calls,
                  "How many calls each rank makes, unless the fault stops it [100]")
      ->type_name("M")
      ->transform(whole_number(1, kCallsMax))
      ->excludes(scenario);
  command.add_option("--seed", options->order.seed, "Picks the job, and the fault's place [0]")
      ->type_name("S")
      ->transform(whole_number())
      ->excludes(scenario);
  command
      .add_option("--fault", options->fault, "A finding's code, skipped-call or extra-call [none]")
      ->type_name("KIND")
      ->excludes(scenario);
  command.add_option("--client", options->client, "pytorch (on NCCL), gloo or native [pytorch]")
      ->type_name("NAME")
      ->check(CLI::IsMember({"pytorch", "gloo", "native"}).description(""))
      ->excludes(scenario);
  command.add_option("-o,--output", options->folder, "A new or empty folder for the tapes")
      ->type_name("DIR")
      ->required();
  return [options] {
    require_fresh_folder(options->folder);
    const jobs::Scenario chosen = choose_scenario(*options);
    std::cout << jobs::render_truths(chosen, jobs::write_scenario(chosen, options->folder));
    return 0;
  };
}

}  // namespace ranktape::cli
