// C7: what a capture remembers, and each launch issues again.
//
// Each stream of a capture becomes a lane, and each record within it a mark. A launch gives lane 0
// its own stream and the others private ones, so branches stay as parallel as they were captured.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

struct LaunchPlaces {
  std::vector<std::shared_ptr<Stream>> lanes;
  std::vector<std::shared_ptr<CudaEvent>> marks;
};

struct Graph {
  std::vector<std::function<void(Locked&, const LaunchPlaces&)>> steps;
  std::vector<int> lane_devices;
  std::size_t marks = 0;
  std::size_t nodes = 0;                                        // the steps that are work
  std::map<std::shared_ptr<void>, std::uint64_t> user_objects;  // with its references to each
};

}  // namespace ranktape::ordering
