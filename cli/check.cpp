#include "check/check.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "check/long_check.hpp"
#include "cli/command.hpp"
#include "cli/junit_option.hpp"
#include "traces/import/open.hpp"

namespace ranktape::cli {

Action add_check(CLI::App& command) {
  struct Options {
    std::vector<std::string> paths;
    bool as_json = false;
    bool is_strict = false;
    bool is_whole = false;
    CheckBudget budget;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "Exits with 0 if clean, 1 on an error, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape check trace --json\n  ranktape check trace --junit results.xml");
  command
      .add_option("PATH", options->paths, "Tapes, Flight Recorder dumps or logs, or their folders")
      ->type_name("")
      ->required();
  command.add_flag("--json", options->as_json, "Print the report as JSON");
  command.add_flag("--strict", options->is_strict, "Also flag what NCCL merely does not promise");
  command.add_flag_callback(
      "--thorough", [options] { options->budget.variants = ~std::uint64_t{0}; },
      "In a long trace, also search for races the steps that differ only in sizes");
  command.add_flag("--whole", options->is_whole,
                   "Hold all of a long trace in memory, and check every repeat of a step");
  return [options, junit = JunitOption(command)] {
    const std::vector<std::filesystem::path> paths(options->paths.begin(), options->paths.end());
    const CheckOptions rules = options->is_strict ? CheckOptions::strict() : CheckOptions{};
    return junit.run(paths, [&] {
      const Report report = !options->is_whole && holds_tapes(paths)
                                ? LongCheck(options->budget).run(find_tapes(paths), rules)
                                : check_trace(open_evidence(paths), rules);
      const int status = print_report(report, paths, options->as_json);
      junit.write(report, paths);
      return status;
    });
  };
}

}  // namespace ranktape::cli
