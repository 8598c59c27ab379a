// A trace cut down to fit a smaller machine, and what its replay may say of the whole.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct Cuts {
  Ranks ranks;  // all, if empty
  std::optional<std::uint64_t> until;
  std::optional<std::uint64_t> bytes_max;

  bool empty() const { return ranks.empty() && !until && !bytes_max; }
};

// Returns what it changed, in sentences. Throws InputError if the trace lacks one of the ranks.
std::vector<std::string> cut_trace(Trace& trace, const Cuts& cuts);

// A cut can take away a majority, an order that other ranks gave, or the cause of a failure. So
// each finding of the cut trace's report gives way to the whole trace's own, with the job's rank
// numbers, and one that the whole trace lacks becomes an unknown. A wrong result stays, since no
// cut can cause one.
void hold_against_whole(Report& report, const Trace& whole, bool is_strict);

// "rank 5 is now rank 1 and 9 is 2"; empty if no number changes. `origins` are the old numbers.
std::string describe_renumbering(const Ranks& origins);

}  // namespace ranktape
