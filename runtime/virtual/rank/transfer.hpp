// The two steps of a call that move data. `arena` is this process's mapping of the arena.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/virtual/protocol.hpp"

namespace ranktape::ordering {

void publish(const protocol::Publish& step, std::byte* arena);

// Returns a hash of the output.
std::uint64_t deliver(const protocol::Deliver& step, std::byte* arena);

}  // namespace ranktape::ordering
