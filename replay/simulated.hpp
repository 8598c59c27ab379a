// Runs a trace again on the machine, under seeded schedules.
#pragma once

#include <cstdint>

#include "check/check.hpp"

namespace ranktape {

// Tries `count` seeds from `first.seed` upward, and stops at the first that shows an error.
// The report's digest covers the order of execution and the resulting values of every run.
Report replay_on_machine(const Trace& trace, const Schedule& first, std::uint64_t count);

}  // namespace ranktape
