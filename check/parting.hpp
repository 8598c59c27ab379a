// Explains how ranks got out of step before a mismatch or a missing call showed it.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

// `one` and `other` stand for two sets of ranks that disagree at the group's collective number
// `position`, from 0. Adds to the finding where their histories parted, and advice that fits. What
// the histories show may change its culprits.
void explain_parting(const Evidence& evidence, const Group& group, std::size_t position,
                     const Ranks& one, const Ranks& other, Candidate& candidate);

// Notes it, and returns true, if the group's members created it from different lines.
bool explain_by_creation(const Evidence& evidence, const Group& group, Finding& finding);

}  // namespace ranktape
