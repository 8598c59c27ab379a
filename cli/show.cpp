#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/timeline.hpp"
#include "check/words.hpp"
#include "cli/command.hpp"
#include "traces/import/open.hpp"
#include "traces/json_lines.hpp"

namespace ranktape::cli {

Action add_show(CLI::App& command) {
  struct Options {
    std::vector<std::string> paths;
    std::string ranks;
    bool shows_all = false;
    bool as_json = false;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "Ranks that did the same share a column, and ! marks rows that differ.\n\n"
      "Example:\n  ranktape show trace --ranks 0,4-7");
  command
      .add_option("PATH", options->paths, "Tapes, Flight Recorder dumps or logs, or their folders")
      ->type_name("")
      ->required();
  CLI::Option* json =
      command.add_flag("--json", options->as_json, "Print every event as a line of JSON");
  command.add_option("--ranks", options->ranks, "Only these ranks")
      ->type_name("LIST")
      ->excludes(json);
  command.add_flag("--all", options->shows_all, "Leave out no row and no rank");
  return [options] {
    const std::optional<Ranks> ranks = parse_rank_list(options->ranks);
    if (!ranks)
      throw std::invalid_argument("--ranks: expected a list such as 0,4-7, not '" + options->ranks +
                                  "'");
    const Trace trace = open_evidence({options->paths.begin(), options->paths.end()});
    for (const std::string& problem : trace.unreadable)
      std::cerr << "ranktape: " << printable(problem) << "\n";
    if (options->as_json) {
      write_json_lines(trace, std::cout);
    } else {
      std::cout << render_timeline(trace, {*ranks, options->shows_all});
    }
    return 0;
  };
}

}  // namespace ranktape::cli
