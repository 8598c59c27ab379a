// The rules that concern one call, or one pair of calls, and need no state.
#pragma once

#include <cstdint>

#include "traces/events.hpp"

namespace ranktape {

// M2: what the library checks before it accepts a call on a communicator of `size` ranks.
Result check_arguments(const Signature& signature, Backend backend, std::int32_t size);

// M5: a collective of no elements is dropped, and takes no place in the order.
bool is_dropped(const Signature& signature, Backend backend);

// M8: the elements in a rank's two buffers; 0 where it has no such buffer.
struct BufferSizes {
  std::uint64_t send = 0;
  std::uint64_t receive = 0;
};
BufferSizes buffer_sizes(const Signature& signature, std::int32_t size, std::int32_t rank);

// M16: the ranks whose input this rank's result depends on.
enum class Suppliers : std::uint8_t { none, root, all };
Suppliers suppliers_of(const Signature& signature, std::int32_t rank);

// The first argument in which two paired calls disagree.
enum class Difference : std::uint8_t {
  none,
  type_only,  // M4: the bytes agree, so the library carries it out regardless
  function,
  type,
  count,
  root,
  reduction,
};

constexpr bool is_fatal(Difference difference) {
  return difference != Difference::none && difference != Difference::type_only;
}

// M1, M4. Unknown fields never disagree.
Difference compare_collectives(const Signature& one, const Signature& other);

// M13, M4, and P9: gloo accepts a receive buffer that is larger than the message.
Difference compare_message(const Signature& send, const Signature& receive, Backend backend);

}  // namespace ranktape
