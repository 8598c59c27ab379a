// Exports every event of a trace as one line of JSON.
#pragma once

#include <ostream>

#include "traces/trace.hpp"

namespace ranktape {

// Fields have their names from events.hpp, with references written out in place. One whose
// name is taken by the line's own "tape", "rank" or "event" gets the prefix "own_".
void write_json_lines(const Trace& trace, std::ostream& out);

}  // namespace ranktape
