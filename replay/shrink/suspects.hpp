// Guesses which ranks a finding needs.
#pragma once

#include <cstdint>
#include <vector>

#include "check/report.hpp"
#include "replay/cut/rosters.hpp"

namespace ranktape::shrink {

// All of the job's ranks, the likeliest first.
std::vector<std::int32_t> rank_suspects(const Finding& finding, const Job& job,
                                        const cut::Rosters& rosters);

}  // namespace ranktape::shrink
