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

    bool is_fully_recorded() const { return history != nullptr && history->tape().loss.empty(); }
  };

  std::vector<CallView> waiters;  // never empty
  std::vector<Missing> missing;
  std::string place;
  bool is_message = false;
  bool is_in_store = false;
  bool is_for_any = false;            // for a key, which any of the missing ranks could set
  bool is_open_to_strangers = false;  // ... and so could a process outside the job
  bool is_past = false;               // the missing ranks did come, after the waiters had given up

  std::uint64_t since_us() const;
  // When the first waiter timed out, lost a peer or aborted.
  std::optional<std::uint64_t> gave_up_us() const;
  bool lacks(const History& history) const;
  const CallView& call_of(const History& waiter) const;
  Ranks missing_ranks() const;
};

std::vector<Wait> collect_waits(const Evidence& evidence);

// Those with a send to the rank, or a receive from it, that it has not met.
Ranks ranks_awaiting_messages_of(const Evidence& evidence, std::int32_t rank);

// Says what the waiters wait in, and adds their lines to the finding.
void add_waiters(const Evidence& evidence, const Wait& wait, Candidate& candidate,
                 bool with_lines = true);

}  // namespace ranktape
