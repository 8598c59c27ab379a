// From what dumps and logs say to the events of tapes.
#pragma once

#include "traces/import/model.hpp"

namespace ranktape::imports {

// Aligns the jobs' ranks, and adds a tape for each. Their references are to the trace's catalog.
// A rank joins only the groups in which its progress is known. Throws FormatError.
void lower(std::vector<JobRecord> jobs, Trace& trace);

}  // namespace ranktape::imports
