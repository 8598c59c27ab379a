#include "check/explain.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/render.hpp"
#include "cli/command.hpp"

namespace ranktape::cli {

Action add_explain(CLI::App& command) {
  const auto code = std::make_shared<std::string>();
  command.footer("Example:\n  ranktape explain collective-mismatch");
  command.add_option("CODE", *code, "As in error[CODE]; without it, all are listed")->type_name("");
  return [code] {
    std::cout << (code->empty() ? list_codes() : explain_code(*code, wants_colour(STDOUT_FILENO)));
    return 0;
  };
}

}  // namespace ranktape::cli
