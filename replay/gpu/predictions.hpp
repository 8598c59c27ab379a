// What each call of a replay is given, and what it must give back. The machine pairs the calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/payload.hpp"
#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

struct Prediction {
  std::uint64_t key = 0;  // the same for calls that belong together
  bool is_certain = false;
};

struct Predictions {
  std::vector<std::vector<Prediction>> processes;  // by step
  // False if the calls disagree or cannot all finish. Then nothing is certain (M3).
  bool can_finish = false;
  std::uint64_t certain_outputs = 0;
  std::uint64_t uncertain_outputs = 0;
};

Predictions predict(const Scripts& scripts);

// The kernels around the Call at `step`, without their pointers.
kernels::Fill fill_for(const Script& script, std::size_t step, const Prediction& prediction,
                       std::uint64_t seed);
kernels::Verify verify_for(const Script& script, std::size_t step, const Prediction& prediction,
                           std::uint64_t seed);

}  // namespace ranktape::gpu
