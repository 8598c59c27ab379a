// Says which word of a refused command line is unknown, and what may have been meant.
#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace ranktape::cli {

// After `app` has failed to parse. Nothing, if every command and option is known.
std::optional<std::string> describe_mistyped(const CLI::App& app);

}  // namespace ranktape::cli
