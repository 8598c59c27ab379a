// Works out what keeps the machine from finishing: mismatches, cycles and absent calls.
#pragma once

#include <deque>
#include <vector>

#include "sim/process.hpp"

namespace ranktape::sim {

Standstill find_standstill(const Shared& shared, const std::deque<ProcessState>& processes);

// The recorded queries that lie on a cycle, and so could not have been answered "finished".
std::vector<Ticket> find_impossible_answers(const Shared& shared,
                                            const std::deque<ProcessState>& processes);

}  // namespace ranktape::sim
