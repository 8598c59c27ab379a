// Sorts a job's calls into those that can only be left out together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "replay/cut/rosters.hpp"

namespace ranktape::cut {

// Calls that were paired, with the spans that hold them; or what makes one communicator or group.
struct Round {
  std::vector<Origin> events;
  bool is_creation = false;
};

// Calls that reports number from 1: a group's or a communicator's collectives, or the messages
// from one rank to another. Each is named by its span, if it has one.
using Series = std::map<ProcessId, std::vector<EventIndex>>;

struct Rounds {
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};

  std::vector<Round> all;
  std::vector<std::vector<std::uint32_t>> by_event;  // by process and event: an index into `all`
  std::vector<Series> series;
};

Rounds find_rounds(const Catalog& catalog, const Job& job, const Rosters& rosters);

}  // namespace ranktape::cut
