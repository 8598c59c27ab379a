// How a seed perturbs a replay: which launches are held up, on the host or in their stream.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>

#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

struct Pause {
  std::chrono::microseconds on_host{0};
  std::chrono::microseconds in_stream{0};

  bool operator==(const Pause&) const = default;
};

// By the Call step that each comes before. Their number has a bound, so a long
// trace is not slowed in proportion.
std::map<std::size_t, Pause> plan_delays(const Scripts& scripts, std::size_t process,
                                         std::uint64_t seed);

}  // namespace ranktape::gpu
