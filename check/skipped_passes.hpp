// Explains a mismatch by the training passes whose gradients only some ranks reduced.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

// The ranks disagree at the group's collective number `position`, from 0. False, having added
// nothing, if their passes up to there are no reason for that.
bool explain_by_passes(const Evidence& evidence, const Group& group, std::size_t position,
                       Candidate& candidate);

}  // namespace ranktape
