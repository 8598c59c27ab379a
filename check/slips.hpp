// Where two ranks fell out of step unnoticed, in any group or communicator that they share.
#pragma once

#include "check/evidence.hpp"

namespace ranktape {

Party party_of(const CallView& call);

// A skipped or extra collective pairs with one that looks alike, and surfaces later, often on
// another group. This adds the calls at which the two parted, if it finds them, and blames nobody.
// It looks as far as each party's call, or through the whole tape of one that has none.
bool explain_by_slip(const Evidence& evidence, const Party& one, const Party& other,
                     Finding& finding);

}  // namespace ranktape
