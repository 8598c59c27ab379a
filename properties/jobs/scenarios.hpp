// Scenarios from seeds, and smaller ones from a scenario.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "properties/jobs/blueprint.hpp"

namespace ranktape::jobs {

inline constexpr int kRanksMax = 4096;

// Most have up to 12 ranks, one in 100 has 33 to 64, and one in 10,000 has more.
Blueprint draw_job(std::uint64_t seed, int ranks_max = kRanksMax);

// Adds a fault of this kind, or of any, and makes room for it.
void add_fault(Scenario& scenario, std::uint64_t seed, std::optional<FaultKind> kind = {});
void add_damage(Scenario& scenario, std::uint64_t seed);

// A correct job, or one with one or two faults; and now and then, damaged evidence.
Scenario draw_scenario(std::uint64_t seed, int ranks_max = kRanksMax);

// Each is one step simpler. The boldest come first.
std::vector<Scenario> simplifications_of(const Scenario& scenario);

}  // namespace ranktape::jobs
