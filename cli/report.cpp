#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/long_check.hpp"
#include "check/words.hpp"
#include "cli/command.hpp"
#include "cli/output_file.hpp"
#include "traces/import/open.hpp"
#include "views/page.hpp"

namespace ranktape::cli {
namespace {

std::string page_of(const std::vector<std::filesystem::path>& paths, const CheckOptions& rules,
                    bool is_whole) {
  const PageOptions options{name_paths(paths), trace_word(paths)};
  if (is_whole || !holds_tapes(paths)) {
    const Trace trace = open_evidence(paths);
    return render_page(trace, check_trace(trace, rules), options);
  }
  // As much as an error gets, since a page is also for browsing calls that are not at fault.
  LongCheck check({.whole = CheckBudget{}.explanation});
  const Report report = check.run(find_tapes(paths), rules);
  return render_page(check.trace(), report, options);
}

}  // namespace

Action add_report(CLI::App& command) {
  struct Options {
    std::vector<std::string> paths;
    std::string file = "report.html";
    bool is_strict = false;
    bool is_whole = false;
  };
  const auto options = std::make_shared<Options>();
  command.footer(
      "The page works offline, and can be attached to a ticket. Exits with 0 once it\n"
      "is written, whatever the verdict.\n\n"
      "Example:\n  ranktape report trace -o report.html");
  command
      .add_option("PATH", options->paths, "Tapes, Flight Recorder dumps or logs, or their folders")
      ->type_name("")
      ->required();
  command.add_option("-o,--output", options->file, "A new file, or an earlier page [report.html]")
      ->type_name("FILE");
  command.add_flag("--strict", options->is_strict, "Also flag what NCCL merely does not promise");
  command.add_flag("--whole", options->is_whole, "Read all of a trace, however long it is");
  return [options] {
    const OutputFile file(options->file, kPageOpening);
    const std::vector<std::filesystem::path> paths(options->paths.begin(), options->paths.end());
    const std::string page = page_of(paths, {.is_strict = options->is_strict}, options->is_whole);
    file.write([&](std::ostream& out) { out << page; });
    if (options->file != "-") std::cerr << "ranktape: wrote " << printable(options->file) << "\n";
    return 0;
  };
}

}  // namespace ranktape::cli
