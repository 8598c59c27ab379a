// Cuts a trace down to what its finding needs.
#pragma once

#include <cstdint>
#include <optional>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct Shrunk {
  Trace trace;
  Report before;
  Report after;
  Ranks origins;  // the number that each rank had before
  std::uint64_t events_before = 0;
  std::uint64_t events_after = 0;
  bool is_strict = false;
  bool has_passed_messages_on = false;  // see cut::Strays
  bool has_moved_roots = false;
  bool is_finished = true;  // false if it ran out of its allowance of work first
};

// Keeps the first error, or else the first warning. If `before` has no finding, nothing else is
// set. The result depends on the trace alone.
Shrunk shrink_trace(Trace trace, bool is_strict = false);

}  // namespace ranktape
