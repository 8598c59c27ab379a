// The ranks' calls side by side, for `ranktape show`.
#pragma once

#include <cstddef>
#include <string>

#include "check/history.hpp"
#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct TimelineOptions {
  Ranks ranks;             // empty: all
  bool shows_all = false;  // otherwise a long history is cut to its ends, and around a difference
};

// "exit 0", "raised KeyError", "SIGKILL"
std::string ending_of(const Catalog& catalog, const History& history);

std::string render_timeline(const Trace& trace, const TimelineOptions& options);

}  // namespace ranktape
