// Ranks that failed of their own accord: an uncaught exception, a crash or a kill.
#pragma once

#include <vector>

#include "check/waits.hpp"

namespace ranktape {

// Reports the first such failure and those independent of it, and returns whether there was one.
// Timeouts, lost peers and a launcher's clean-up are only echoes.
bool find_failure(const Evidence& evidence, const std::vector<Wait>& waits, Diagnosis& diagnosis);

}  // namespace ranktape
