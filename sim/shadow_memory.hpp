// For each byte of one process's device memory, the latest work to touch it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "traces/events.hpp"

namespace ranktape::sim {

struct Touch {
  EventIndex event = 0;
  StreamId stream = 0;
  Region region;
  bool is_of_earlier_tensor = false;  // the memory has been given to another tensor since
};

class ShadowMemory {
 public:
  // The earlier touches that surely share a byte with this one, where either of the two writes.
  std::vector<Touch> conflicts_with(const Region& region) const;
  void add(const Touch& touch);
  void reallocate(const Region& region);
  void clear() { cells_.clear(); }

 private:
  struct Cell {
    std::uint64_t end = 0;
    std::vector<Touch> touches;  // the latest whole write, and each stream's latest after it
  };
  using Cells = std::map<std::uint64_t, Cell>;  // disjoint, by their first address

  Cells::iterator split_at(std::uint64_t address);

  Cells cells_;
};

}  // namespace ranktape::sim
