// A trace in the Trace Event format, which Perfetto opens.
#pragma once

#include <ostream>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

// Of these ranks, or with none, of all. The report's findings are marked where they begin.
void write_chrome_trace(const Trace& trace, const Report& report, const Ranks& ranks,
                        std::ostream& out);

}  // namespace ranktape
