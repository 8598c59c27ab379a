// Where a call's buffers lie when its size, or its communicator's, changes.
#pragma once

#include <cstdint>

#include "traces/events.hpp"

namespace ranktape::cut {

// M8: a call that gathers or scatters is in place when its small buffer is the rank's own part of
// its large one. Both functions keep it so, within the memory that it used before.

// The rank's place in the communicator moves down from `old_rank` to `new_rank`.
void move_rank(Call& call, std::int32_t old_rank, std::int32_t new_rank);
// `count` is no more than the call's own.
void reduce_count(Call& call, std::int32_t rank, std::uint64_t count);

}  // namespace ranktape::cut
