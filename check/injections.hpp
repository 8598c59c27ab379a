// A fault that `sim --inject` caused is no error of the job's, and nor is what follows from it.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

// Reports the injected fault in place of what the detectors before it made of its consequences.
void find_injected_fault(const Evidence& evidence, Diagnosis& diagnosis);

// Whether a fault was injected into these processes, and their launcher's command still succeeded.
bool has_survived_injection(const Evidence& evidence);

// An injection that was asked for and never fired leaves its question open.
void note_unfired_injections(const Trace& trace, Report& report);

}  // namespace ranktape
