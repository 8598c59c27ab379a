// Stops a job early, as if it had been written to end there.
#pragma once

#include <cstdint>

#include "replay/cut/omissions.hpp"

namespace ranktape::cut {

// Each rank exits before its first call that reports would number above `last`, or as much later
// as the other ranks' calls need. A rank that never makes a call that is kept stays whole.
Tapes stopped_after(const Trace& trace, std::uint64_t last);

}  // namespace ranktape::cut
