#include "cli/command.hpp"

#include <unistd.h>

#include <iostream>

#include "check/render.hpp"
#include "check/words.hpp"

namespace ranktape::cli {

std::string trace_word(const std::vector<std::filesystem::path>& paths) {
  return paths.size() == 1 ? shell_word(paths.front().string()) : "";
}

std::string name_paths(const std::vector<std::filesystem::path>& paths) {
  const std::string others = " and " + std::to_string(paths.size() - 1) + " more";
  return paths.front().string() + (paths.size() > 1 ? others : "");
}

int print_report(const Report& report, const std::vector<std::filesystem::path>& paths,
                 bool as_json) {
  std::cout << (as_json ? render_json(report)
                        : render_text(report, {wants_colour(STDOUT_FILENO), trace_word(paths)}));
  return exit_status_of(report.verdict);
}

}  // namespace ranktape::cli
