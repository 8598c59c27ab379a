#include "sim/shadow_memory.hpp"

#include <algorithm>

namespace ranktape::sim {
namespace {

std::uint64_t end_of(const Region& region) { return region.address + region.bytes; }

bool holds_all_of(const Region& whole, const Region& part) {
  return !whole.is_partial && whole.address <= part.address && end_of(part) <= end_of(whole);
}

// For two regions that overlap.
bool surely_meet(const Region& one, const Region& other) {
  return (!one.is_partial && !other.is_partial) || holds_all_of(one, other) ||
         holds_all_of(other, one);
}

}  // namespace

std::vector<Touch> ShadowMemory::conflicts_with(const Region& region) const {
  std::vector<Touch> found;
  auto cell = cells_.upper_bound(region.address);
  if (cell != cells_.begin() && std::prev(cell)->second.end > region.address) --cell;
  for (; cell != cells_.end() && cell->first < end_of(region); ++cell) {
    for (const Touch& touch : cell->second.touches) {
      if ((touch.region.is_written || region.is_written) && surely_meet(touch.region, region)) {
        found.push_back(touch);
      }
    }
  }
  return found;
}

void ShadowMemory::add(const Touch& touch) {
  const Region& region = touch.region;
  const auto last = split_at(end_of(region));
  auto cell = split_at(region.address);
  if (region.is_written && !region.is_partial) {
    cells_.emplace_hint(cells_.erase(cell, last), region.address, Cell{end_of(region), {touch}});
    return;
  }
  for (std::uint64_t address = region.address; address < end_of(region); ++cell) {
    if (cell == last || cell->first > address) {
      cell = cells_.emplace_hint(cell, address, Cell{cell == last ? end_of(region) : cell->first});
    }
    std::erase_if(cell->second.touches, [&](const Touch& earlier) {
      return earlier.stream == touch.stream && earlier.region.is_written == region.is_written &&
             earlier.region.is_partial == region.is_partial;
    });
    cell->second.touches.push_back(touch);
    address = cell->second.end;
  }
}

void ShadowMemory::reallocate(const Region& region) {
  if (end_of(region) <= region.address) return;
  split_at(end_of(region));
  for (auto cell = split_at(region.address); cell != cells_.end() && cell->first < end_of(region);
       ++cell) {
    for (Touch& touch : cell->second.touches) touch.is_of_earlier_tensor = true;
  }
}

// The first cell at or after the address, which then lies within none but as its first byte.
ShadowMemory::Cells::iterator ShadowMemory::split_at(std::uint64_t address) {
  const auto after = cells_.lower_bound(address);
  if (after == cells_.begin()) return after;
  Cell& before = std::prev(after)->second;
  if (before.end <= address) return after;
  const auto rest = cells_.emplace_hint(after, address, before);
  before.end = address;
  return rest;
}

}  // namespace ranktape::sim
