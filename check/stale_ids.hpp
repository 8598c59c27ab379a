// A restarted rank can read the NCCL id of the attempt before, from a store that outlived it.
#pragma once

#include <span>

#include "check/report.hpp"
#include "traces/job.hpp"

namespace ranktape {

// If that is why ranks of the last of `jobs` deadlock, says so in place of the usual advice.
void explain_by_stale_id(std::span<const Job> jobs, Finding& finding);

}  // namespace ranktape
