// Makes a scenario from a seed.
#pragma once

#include <cstdint>

#include "properties/model/scenario.hpp"

namespace ranktape::model {

enum class Shape : std::uint8_t {
  any,
  tiny,          // few enough moves to try them in every order
  replayable,    // without aborts, queries and any source, which a replay does not repeat
  with_buffers,  // work and calls touch shared memory, and NCCL leaves out every wait that it may
};

// Random instructions would nearly always be stuck at once. So a scenario is a series of phrases
// that all ranks follow in one order, with a few slips by single ranks on top.
Scenario write_scenario(Shape shape, std::uint64_t seed);

}  // namespace ranktape::model
