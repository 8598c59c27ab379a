#include "runtime/launch/watch.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/command.hpp"
#include "cli/numbers.hpp"

namespace ranktape::cli {

Action add_watch(CLI::App& command) {
  struct Options : WatchOptions {
    bool as_json = false;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "It never touches the job. It ends when a fault is certain or the job is over,\n"
      "with 0 if clean, 1 on an error, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape watch /shared/trace --hang-after 120");
  command.add_option("DIR", options->folder, "The trace's folder, which need not exist yet")
      ->type_name("")
      ->required();
  command
      .add_option_function<double>(
          "--hang-after", [options](double limit) { options->hang_after_seconds = limit; },
          "Report a rank that keeps others waiting this long")
      ->type_name("SECONDS")
      ->check(seconds());
  command.add_flag("--once", options->is_once, "Print the status and the report as they are now");
  command.add_flag("--json", options->as_json, "Print the report as JSON");
  return [options] { return print_report(watch(*options), {options->folder}, options->as_json); };
}

}  // namespace ranktape::cli
