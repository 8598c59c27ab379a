// Words the finding for calls that were paired and disagree.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct PairedCalls {
  std::vector<CallView> calls;        // for a message: the send, then the receive
  std::vector<std::int32_t> unheard;  // members that have not made the call; -1 if unknown
  std::string place;
  std::uint64_t position = 0;
  const Group* group = nullptr;  // set if `position` counts that group's collectives
};

void report_mismatch(const Evidence& evidence, const PairedCalls& paired, Diagnosis& diagnosis);

// In an all_to_all, `sender` sends another amount than `receiver` expects.
struct SplitMismatch {
  const CallView* sender = nullptr;
  std::int64_t sent = 0;
  const CallView* receiver = nullptr;
  std::int64_t expected = 0;
};

void report_split_mismatch(const Evidence& evidence, const PairedCalls& paired,
                           const std::vector<SplitMismatch>& mismatches, Diagnosis& diagnosis);

}  // namespace ranktape
