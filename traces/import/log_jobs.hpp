// Puts the logs of one or more jobs together.
#pragma once

#include <vector>

#include "traces/import/log.hpp"
#include "traces/import/model.hpp"

namespace ranktape::imports {

// Goes by NCCL's lines of calls if there are any, and else by the watchdog's. Adds to `source` what
// these logs cannot show. Throws FormatError.
std::vector<JobRecord> assemble_logs(std::vector<Log> logs, const Catalog& catalog, Source& source);

}  // namespace ranktape::imports
