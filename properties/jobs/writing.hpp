// A scenario as files, and its truth as JSON.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "properties/jobs/faults.hpp"

namespace ranktape::jobs {

// As tapes, or for rank-silent as dumps. Of an undamaged trace, only one tape is in memory at a
// time. Throws if it cannot write.
std::vector<Truth> write_scenario(const Scenario& scenario, const std::filesystem::path& folder);

// As docs/detection.md specifies.
std::string render_truths(const Scenario& scenario, const std::vector<Truth>& truths);

}  // namespace ranktape::jobs
