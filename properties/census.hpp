// Checks the scenarios of consecutive seeds on all cores, and prints what became of their faults.
#pragma once

#include <algorithm>
#include <cstdint>
#include <thread>

#include "properties/jobs/scenarios.hpp"

namespace ranktape::jobs {

struct Census {
  std::uint64_t first = 1;
  std::uint64_t count = ~std::uint64_t{0};
  double seconds = 0;  // 0 for no limit
  unsigned threads = std::max(std::thread::hardware_concurrency(), 1U);
  int ranks_max = kRanksMax;
};

// Each returns whether all was right.
bool take_census(const Census& census);
// Shrinks it while the same kind of thing stays wrong, and prints its report.
bool show_shrunk(Scenario scenario);

}  // namespace ranktape::jobs
