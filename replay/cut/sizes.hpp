// Makes a job's buffers smaller.
#pragma once

#include <cstdint>

#include "traces/trace.hpp"

namespace ranktape::cut {

struct SizeCut {
  std::uint64_t calls = 0;       // NCCL calls that were made smaller
  std::uint64_t other_work = 0;  // copies and accesses
  std::uint64_t calls_over = 0;  // those that need more than the limit for one element a rank
};

// No buffer of an NCCL call, a copy or an access stays above `bytes_max`. Paired calls that agreed
// in size still do, and those that differed still do if the limit leaves room for that.
SizeCut limit_sizes(Trace& trace, std::uint64_t bytes_max);

}  // namespace ranktape::cut
