// Writing large outputs past the processor's cache.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/reduce.hpp"

namespace ranktape::kernels {

// In the cache, an output of this size would only push the inputs out, and be read before it is
// overwritten.
inline constexpr std::size_t kUncachedBytes = std::size_t{8} << 20U;

// memcpy, for a part of such an output.
void copy_uncached(const std::byte* from, std::byte* to, std::size_t bytes);

// `combine`, which also writes each of `copies` in that way as it goes.
void combine_and_copy(const ReduceShape& shape, std::span<const std::byte* const> contributions,
                      std::byte* output, std::span<std::byte* const> copies);

}  // namespace ranktape::kernels
