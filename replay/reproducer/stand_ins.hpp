// A trace does not hold the job's kernels, so a reproducer has other work in their place.
#pragma once

#include "traces/trace.hpp"

namespace ranktape::reproducer {

// Each access becomes copies that touch the same memory, and otherwise only their stream's own.
Tape with_stand_ins(const Tape& tape);

}  // namespace ranktape::reproducer
