// The ranks' calls side by side, for `ranktape show`.
#pragma once

#include <cstddef>
#include <string>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct TimelineOptions {
  Ranks ranks;             // empty: all
  bool shows_all = false;  // otherwise a long history is cut to its ends, and around a difference
};

std::string render_timeline(const Trace& trace, const TimelineOptions& options);

}  // namespace ranktape
