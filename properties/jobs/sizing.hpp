// Scenarios of an exact size, for `ranktape generate` and for benchmarks.
#pragma once

#include <cstdint>
#include <optional>

#include "properties/jobs/blueprint.hpp"

namespace ranktape::jobs {

struct Order {
  int ranks = 4;
  int calls = 100;  // of each rank, unless the fault stops it sooner
  std::uint64_t seed = 0;
  std::optional<FaultKind> fault;
  Client client = Client::pytorch_on_nccl;
};

// Where it can, it plants the fault so that a majority shows the culprit. Throws
// std::invalid_argument if no such job has a place for the fault.
Scenario scenario_for(const Order& order);

}  // namespace ranktape::jobs
