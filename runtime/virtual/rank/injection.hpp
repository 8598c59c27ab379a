// Carries out `sim --inject` in the rank that it names.
#pragma once

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Comes before each collective, send and receive. At the chosen one it kills the process, stalls
// the thread, or returns true for the call to fail.
bool meets_injected_fault(Locked& context, const Communicator& communicator);

}  // namespace ranktape::ordering
