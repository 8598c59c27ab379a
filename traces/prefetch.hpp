// For work that goes through many arrays by turns: too many for the processor to see the order.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ranktape {

inline constexpr std::size_t kCacheLineBytes = 64;

// Asks for what lies so many cache lines after an item. Past its array's end, that does no harm.
template <class T>
[[gnu::always_inline]] inline void prefetch_after(const T& item, std::size_t lines) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(&item) + lines * kCacheLineBytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not be moved past its array
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

template <std::size_t kLines, class T>
[[gnu::always_inline]] inline void prefetch_lines(const T& first) {
  for (std::size_t line = 0; line < kLines; ++line) prefetch_after(first, line);
}

}  // namespace ranktape
