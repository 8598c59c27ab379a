// S8, in hostile mode. A capture holds no work and gives no graph that can run. It only forbids
// what a real one forbids, and is spoilt as a real one is.
#pragma once

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Each throws CudaFailure, and spoils the captures that were the cause.

// Before anything is issued to the stream, or waits for it.
void require_uncaptured(Context& context, const Stream& stream);
// Before a call that allocates, frees, queries or synchronises.
void require_unsafe_calls_allowed(Locked& context);

}  // namespace ranktape::ordering
