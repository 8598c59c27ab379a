// One run of a job on the machine, with a digest of what it did.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/playback.hpp"

namespace ranktape::replay {

// Folds the order of execution and the resulting values into `digest`.
std::vector<Deadlock> run_on_machine(const Job& job, const Rules& rules, Scheduler& scheduler,
                                     std::uint64_t& digest);

}  // namespace ranktape::replay
