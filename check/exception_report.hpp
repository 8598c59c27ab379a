// Words the finding for ranks that raised the same exception at the same line.
#pragma once

#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

// Sets the finding's code too. Its culprits are those ranks.
void report_exception(const Evidence& evidence, const std::vector<const History*>& raisers,
                      Finding& finding);

}  // namespace ranktape
