// Judges and reports one cycle of the machine's, under whichever rules it arose.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

// Without that, as on gloo or in a dump, nothing can be said of a GPU that keeps other rules.
bool shows_streams(const Job& job);

// False where the cycle may only be the machine's way of pairing the calls.
bool can_follow(const Evidence& evidence, const Deadlock& deadlock);

// The run itself got through: a call on the cycle finished, or all of its ranks ended well.
bool was_escaped(const Evidence& evidence, const Deadlock& deadlock);

Finding& report_cycle(const Evidence& evidence, const Deadlock& deadlock, Diagnosis& diagnosis);

// Adds which of the waits that NCCL and CUDA leave open the cycle needs, and what to do about them.
void explain_open_waits(const Evidence& evidence, const Deadlock& deadlock, Finding& finding);

}  // namespace ranktape
