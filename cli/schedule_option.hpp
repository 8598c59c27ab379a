// --schedule, which `sim` and `replay` share.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "sim/schedule.hpp"

namespace ranktape::cli {

inline CLI::Option* add_schedule_option(CLI::App& command, std::optional<Schedule>& schedule,
                                        const std::string& description) {
  const auto take = [&schedule](const std::string& text) {
    schedule = parse_schedule(text);
    if (schedule) return;
    throw CLI::ValidationError("--schedule",
                               "'" + text + "' is no schedule string of this release");
  };
  return command.add_option_function<std::string>("--schedule", take, description)
      ->type_name("STRING");
}

}  // namespace ranktape::cli
