#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/check.hpp"
#include "check/words.hpp"
#include "cli/command.hpp"
#include "cli/output_file.hpp"
#include "replay/reproducer/reproducer.hpp"
#include "traces/import/open.hpp"
#include "traces/json_lines.hpp"
#include "views/chrome_trace.hpp"

namespace ranktape::cli {
namespace {

struct Options {
  std::vector<std::string> paths;
  std::string file = "-";
  std::string ranks;
  bool as_chrome = false;
  bool as_json_lines = false;
  bool as_reproducer = false;
};

void choose_form_by_name(Options& options) {
  options.as_chrome = options.file.ends_with(".json");
  options.as_json_lines = options.file.ends_with(".jsonl");
  options.as_reproducer = options.file.ends_with(".cpp");
}

void export_trace(Options options) {
  const auto has_form = [&] {
    return options.as_chrome || options.as_json_lines || options.as_reproducer;
  };
  if (!has_form()) choose_form_by_name(options);
  if (!has_form()) throw std::invalid_argument("choose a form: --chrome, --jsonl or --reproducer");
  if (!options.ranks.empty() && !options.as_chrome)
    throw std::invalid_argument("--ranks needs --chrome");
  const std::optional<Ranks> ranks = parse_rank_list(options.ranks);
  if (!ranks) {
    throw std::invalid_argument("--ranks: expected a list such as 0,4-7, not '" + options.ranks +
                                "'");
  }
  const OutputFile file(options.file);
  const Trace trace = open_evidence({options.paths.begin(), options.paths.end()});
  std::vector<std::string> notes = trace.unreadable;
  file.write([&](std::ostream& out) {
    if (options.as_chrome) return write_chrome_trace(trace, check_trace(trace), *ranks, out);
    if (options.as_json_lines) return write_json_lines(trace, out);
    const Reproducer reproducer = write_reproducer(trace);
    out << reproducer.source;
    notes = reproducer.notes;
  });
  for (const std::string& note : notes) std::cerr << "ranktape: " << printable(note) << "\n";
}

}  // namespace

Action add_export(CLI::App& command) {
  const auto options = std::make_shared<Options>();
  command.footer(
      "With no form given, FILE's ending chooses it: .json, .jsonl or .cpp.\n\n"
      "Example:\n  ranktape export trace --chrome -o trace.json\n"
      "  ranktape export trace --jsonl -o events.jsonl\n"
      "  ranktape shrink trace -o small\n"
      "  ranktape export small --reproducer -o reproducer.cpp");
  command
      .add_option("PATH", options->paths, "Tapes, Flight Recorder dumps or logs, or their folders")
      ->type_name("")
      ->required();
  CLI::Option* chrome = command.add_flag("--chrome", options->as_chrome,
                                         "For Perfetto, with arrows between matched calls");
  CLI::Option* lines =
      command.add_flag("--jsonl", options->as_json_lines, "Every event as a line of JSON")
          ->excludes(chrome);
  command
      .add_flag("--reproducer", options->as_reproducer,
                "As a C++ program that needs only CUDA and NCCL")
      ->excludes(chrome, lines);
  command.add_option("--ranks", options->ranks, "With --chrome, only these ranks, such as 0,4-7")
      ->type_name("LIST");
  command.add_option("-o,--output", options->file, "A new file [standard output]")
      ->type_name("FILE");
  return [options] {
    export_trace(*options);
    return 0;
  };
}

}  // namespace ranktape::cli
