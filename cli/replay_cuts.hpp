// The options of `ranktape replay` that cut a trace down first.
#pragma once

#include <functional>

#include "cli/replay_gpu.hpp"

namespace ranktape::cli {

// Declares them, and returns what makes a request load the cut trace and report the cuts.
using CutAction = std::function<ReplayRequest(ReplayRequest, bool is_strict)>;
CutAction add_cut_options(CLI::App& command);

}  // namespace ranktape::cli
