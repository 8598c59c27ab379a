#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "check/render.hpp"
#include "cli/command.hpp"
#include "runtime/doctor/advice.hpp"

namespace ranktape::cli {

Action add_doctor(CLI::App& command) {
  const auto python = std::make_shared<std::string>();
  command.footer(
      "It tries PyTorch on a virtual GPU, and builds the adapter's C++ part for later jobs.\n"
      "Exits with 0, or with 1 if a part of ranktape itself is missing.\n\n"
      "Example:\n  ranktape doctor --python venv/bin/python");
  command.add_option("--python", *python, "The Python that your jobs run on [python3 on PATH]")
      ->type_name("PROGRAM");
  return [python] {
    const doctor::Survey survey = doctor::survey_machine(*python, [](std::string_view step) {
      if (isatty(STDERR_FILENO) != 0) std::cerr << "ranktape: " << step << "\n";
    });
    std::cout << doctor::render(survey, wants_colour(STDOUT_FILENO));
    return survey.missing_parts.empty() ? 0 : 1;
  };
}

}  // namespace ranktape::cli
