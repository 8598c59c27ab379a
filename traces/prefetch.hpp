// For work that goes through many arrays by turns: too many for the processor to see the order.
#pragma once

#include <cstdint>

namespace ranktape {

// Asks for what lies some way after an item of an array. Past the array's end, it does no harm.
template <unsigned kBytes = 512, class T>
void prefetch_after(const T& item) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not be moved past its array
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(&item) + kBytes));
}

}  // namespace ranktape
