// Lines up the ranks' calls, whose records begin and end in different places.
#pragma once

#include "traces/import/model.hpp"

namespace ranktape::imports {

// Afterwards a rank's n-th entry on a group pairs with every other member's n-th, and likewise
// between a sender and a receiver, as on tapes. Where a rank made a call that it has no entry for,
// it gets one with no operation.
//
// A large job keeps only its last calls, and those around a call where ranks differ or begin to
// wait. Returns how many entries were compared and then left out. Throws FormatError.
std::uint64_t align(JobRecord& job, Catalog& catalog);

}  // namespace ranktape::imports
