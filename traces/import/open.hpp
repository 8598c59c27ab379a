// Opens what a user has: tapes, Flight Recorder dumps or logs, told apart by content.
#pragma once

#include <filesystem>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

// Whether open_evidence would read tapes. Throws InputError.
bool holds_tapes(const std::vector<std::filesystem::path>& paths);

// Reads the files among `paths`, and those in or below any folder among them. Of the three kinds,
// it takes the first that is there. Throws InputError.
Trace open_evidence(const std::vector<std::filesystem::path>& paths);

}  // namespace ranktape
