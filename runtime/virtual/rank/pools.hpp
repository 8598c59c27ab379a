// The stream-ordered allocator. A block exists from its allocation's call, and is unmapped once
// the work before its free is over. Pools keep nothing, and only count.
#pragma once

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Gives back the blocks that neither the job nor a graph holds any more.
void release_unused_blocks(Locked& context);

// For a reset, which takes the device's memory itself.
void forget_blocks_of(Locked& context, int device);

}  // namespace ranktape::ordering
