#include "replay/shrink/shrink.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/words.hpp"
#include "cli/command.hpp"
#include "replay/shrink/summary.hpp"
#include "traces/folder_writer.hpp"
#include "traces/import/open.hpp"
#include "traces/reader.hpp"

namespace ranktape::cli {

Action add_shrink(CLI::App& command) {
  struct Options {
    std::string path;
    std::string folder;
    bool as_json = false;
    bool is_strict = false;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "Exits with 0 once the smaller trace is written, and 2 on bad input or if the trace has no\n"
      "finding.\n\nExample:\n  ranktape shrink trace -o small");
  command.add_option("PATH", options->path, "A trace's folder")->type_name("")->required();
  command.add_option("-o,--output", options->folder, "A new or empty folder for the smaller trace")
      ->type_name("DIR")
      ->required();
  command.add_flag("--json", options->as_json, "Print what was kept as JSON");
  command.add_flag("--strict", options->is_strict, "Keep the finding of check --strict");
  return [options] {
    require_fresh_folder(options->folder, options->path);
    const Shrunk shrunk = shrink_trace(open_evidence({options->path}), options->is_strict);
    if (shrunk.before.findings.empty()) {
      throw InputError(options->path + ": no finding to keep; ranktape check calls the trace " +
                       (shrunk.before.verdict == Verdict::clean ? "clean" : "inconclusive"));
    }
    write_trace(shrunk.trace, options->folder);
    std::cout << (options->as_json ? summarize_as_json(shrunk)
                                   : summarize(shrunk, {wants_colour(STDOUT_FILENO),
                                                        shell_word(options->folder)}));
    return 0;
  };
}

}  // namespace ranktape::cli
