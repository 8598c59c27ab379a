// Writing large outputs past the processor's cache.
#pragma once

#include <cstddef>

namespace ranktape::kernels {

// In the cache, an output of this size would only push the inputs out, and be read before it is
// overwritten.
inline constexpr std::size_t kUncachedBytes = std::size_t{8} << 20U;

// memcpy, for a part of such an output.
void copy_uncached(const std::byte* from, std::byte* to, std::size_t bytes);

}  // namespace ranktape::kernels
