#include "check/diff.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/render.hpp"
#include "cli/command.hpp"
#include "traces/reader.hpp"

namespace ranktape::cli {

Action add_diff(CLI::App& command) {
  struct Options {
    std::array<std::string, 2> paths;
    bool as_json = false;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "Compares each rank's calls, layouts, inputs, optimizer steps, fingerprints and end.\n"
      "Exits with 0 if the same, 1 if they part, 2 on bad input, 3 if inconclusive.\n\n"
      "Example:\n  ranktape diff good-trace bad-trace");
  command.add_option("A", options->paths[0], "One run's trace")->type_name("")->required();
  command.add_option("B", options->paths[1], "The other's")->type_name("")->required();
  command.add_flag("--json", options->as_json, "Print the answer as JSON");
  return [options] {
    const Trace first = read_trace({options->paths[0]});
    const Diff diff = diff_traces(first, read_trace({options->paths[1]}));
    std::cout << (options->as_json
                      ? render_json(diff)
                      : render_text(diff, options->paths, wants_colour(STDOUT_FILENO)));
    return diff.exit_status();
  };
}

}  // namespace ranktape::cli
