// A scenario as a listing of each rank's actions, for tests/programs/listed_job.py to perform.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "properties/jobs/blueprint.hpp"

namespace ranktape::jobs {

// JSON of a small PyTorch job with this fault or none, and of the report on its generated tapes.
std::string draw_listing(std::uint64_t seed, std::optional<FaultKind> kind);

}  // namespace ranktape::jobs
