#include "cli/command.hpp"

#include <unistd.h>

#include <iostream>

#include "check/render.hpp"
#include "check/words.hpp"

namespace ranktape::cli {

int print_report(const Report& report, const std::vector<std::filesystem::path>& paths,
                 bool as_json) {
  // `replay` takes one path, so several get no suggestions.
  const std::string trace = paths.size() == 1 ? shell_word(paths.front().string()) : "";
  std::cout << (as_json ? render_json(report)
                        : render_text(report, {wants_colour(STDOUT_FILENO), trace}));
  return exit_status_of(report.verdict);
}

}  // namespace ranktape::cli
