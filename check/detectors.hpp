// Each detector looks for one family of faults. docs/findings.md lists their codes.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

void find_setup_faults(const Evidence& evidence, Diagnosis& diagnosis);
void find_layout_mismatches(const Evidence& evidence, Diagnosis& diagnosis);
void find_sharding_mismatches(const Evidence& evidence, Diagnosis& diagnosis);
void find_unused_parameters(const Evidence& evidence, Diagnosis& diagnosis);
void find_replica_drift(const Evidence& evidence, Diagnosis& diagnosis);
void find_changed_models(const Evidence& evidence, Diagnosis& diagnosis);
void find_call_mismatches(const Evidence& evidence, Diagnosis& diagnosis);
void find_deadlocks(const Evidence& evidence, Diagnosis& diagnosis);
// Ranks that raised, were killed, left early or never arrived.
void find_absent_ranks(const Evidence& evidence, Diagnosis& diagnosis);
// Deadlocks that need a wait which the evidence's own machine left out. It comes after the
// detectors of observed faults, since a fault can leave calls in an order that only looks wrong.
void find_deadlocks_under_stricter_rules(const Evidence& evidence, Diagnosis& diagnosis);
void find_buffer_races(const Evidence& evidence, Diagnosis& diagnosis);
void find_refused_calls(const Evidence& evidence, Diagnosis& diagnosis);
// What keeps this evidence from showing that a job is clean.
void find_blind_spots(const Evidence& evidence, Diagnosis& diagnosis);

// Where only some of a finding's ranks had an exception under way, names that as the cause.
void explain_by_unwinding(const Evidence& evidence, Candidate& candidate);

}  // namespace ranktape
