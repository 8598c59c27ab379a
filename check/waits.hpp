// The calls that are still waiting for some ranks, and those ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct Wait {
  struct Missing {
    std::int32_t rank = -1;            // -1: not known, as for a receive from any source
    const History* history = nullptr;  // null if it left no tape
    bool is_held = false;              // it waits for something else itself
  };

  std::vector<CallView> waiters;  // never empty
  std::vector<Missing> missing;
  std::string place;
  bool is_message = false;

  std::uint64_t since_us() const;
  // When the first waiter timed out, lost a peer or aborted.
  std::optional<std::uint64_t> gave_up_us() const;
  bool lacks(const History& history) const;
  Ranks missing_ranks() const;
};

std::vector<Wait> collect_waits(const Evidence& evidence);

// Adds the waiters' lines to the finding, and says what they wait in.
void add_waiters(const Evidence& evidence, const Wait& wait, Candidate& candidate);

}  // namespace ranktape
