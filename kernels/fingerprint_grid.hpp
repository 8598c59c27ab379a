// How a grid of GPU threads shares the regions of one launch. It compiles for the host too, where
// tests run it thread by thread.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/fingerprint_terms.hpp"

namespace ranktape::kernels {

// The kernel's argument, which spares a copy to the device. The regions count as one run of bytes.
struct RegionBatch {
  static constexpr std::uint32_t kCapacity = 250;

  struct Region {
    const unsigned char* data;
    std::uint64_t end;  // where in the run the next one begins
  };
  Region regions[kCapacity];
  std::uint32_t count = 0;

  RANKTAPE_ANYWHERE std::uint64_t begin_of(std::uint32_t region) const {
    return region == 0 ? 0 : regions[region - 1].end;
  }
  RANKTAPE_ANYWHERE std::uint64_t bytes() const { return begin_of(count); }

  void add(const void* data, std::uint64_t length) {
    regions[count] = {static_cast<const unsigned char*>(data), bytes() + length};
    ++count;
  }
};
static_assert(sizeof(RegionBatch) + sizeof(void*) <= 4096, "CUDA 12.0's limit on arguments");

struct GridPlace {
  std::uint32_t block;
  std::uint32_t blocks;
  std::uint32_t thread;
  std::uint32_t threads;
};

// Any grid gives the same sums. The kernel needs whole warps.
inline constexpr std::uint32_t kThreadsPerBlock = 256;

inline std::uint32_t blocks_for(const RegionBatch& batch) {
  constexpr std::uint64_t kBytesPerBlock = 128 << 10;
  constexpr std::uint64_t kBlocksMax = 1 << 16;
  const std::uint64_t blocks = batch.bytes() / kBytesPerBlock + 1;
  return blocks < kBlocksMax ? blocks : kBlocksMax;
}

namespace grid {

RANKTAPE_ANYWHERE std::uint64_t smaller(std::uint64_t a, std::uint64_t b) { return a < b ? a : b; }

RANKTAPE_ANYWHERE std::uint64_t load_aligned(const unsigned char* address) {
#ifdef __CUDA_ARCH__
  return __ldg(reinterpret_cast<const std::uint64_t*>(address));
#else
  if (reinterpret_cast<std::uintptr_t>(address) % kWordBytes != 0) __builtin_trap();  // as a GPU
  std::uint64_t word = 0;
  std::memcpy(&word, address, kWordBytes);
  return word;
#endif
}

// Adds the terms of the words index, index + stride, ... below `end`, and moves `index` past them.
template <class Load>
RANKTAPE_ANYWHERE std::uint64_t sum_words(std::uint64_t& index, std::uint64_t end,
                                          std::uint64_t stride, Load load) {
  std::uint64_t sum = 0;
  // Four loads are in flight at once, to hide the memory's latency.
  for (; index + 3 * stride < end; index += 4 * stride) {
    std::uint64_t words[4];
    for (int turn = 0; turn < 4; ++turn) words[turn] = load(index + turn * stride);
    for (int turn = 0; turn < 4; ++turn) {
      sum += word_term(words[turn], key_of(index + turn * stride));
    }
  }
  for (; index < end; index += stride) sum += word_term(load(index), key_of(index));
  return sum;
}

// Reads nothing outside the region, whose neighbours may not be mapped.
RANKTAPE_ANYWHERE std::uint64_t sum_region(const unsigned char* data, std::uint64_t bytes,
                                           std::uint64_t index, std::uint64_t end,
                                           std::uint64_t stride) {
  const std::uint64_t skew = reinterpret_cast<std::uintptr_t>(data) % kWordBytes;
  const std::uint64_t whole_words = bytes / kWordBytes;
  std::uint64_t sum = 0;
  if (skew == 0) {
    sum += sum_words(index, smaller(end, whole_words), stride,
                     [=](std::uint64_t at) { return load_aligned(data + at * kWordBytes); });
  } else if (whole_words > 0) {
    // A word straddles two aligned ones, and those of the first and last reach outside.
    if (index == 0 && end > 0) {
      sum += word_term(word_by_bytes(data, bytes, 0), key_of(0));
      index += stride;
    }
    sum += sum_words(index, smaller(end, whole_words - 1), stride, [=](std::uint64_t at) {
      const unsigned char* low = data + at * kWordBytes - skew;
      return load_aligned(low) >> (8 * skew) | load_aligned(low + kWordBytes) << (64 - 8 * skew);
    });
  }
  for (; index < end; index += stride) {
    sum += word_term(word_by_bytes(data, bytes, index), key_of(index));
  }
  return sum;
}

// Blocks part a region at a multiple of 32 words, so that a warp's load spans no extra line.
RANKTAPE_ANYWHERE std::uint64_t word_at_border(std::uint64_t offset, std::uint64_t bytes) {
  constexpr std::uint64_t kWarpBytes = 32 * kWordBytes;
  const std::uint64_t border = smaller((offset + kWarpBytes - 1) / kWarpBytes * kWarpBytes, bytes);
  return (border + kWordBytes - 1) / kWordBytes;
}

RANKTAPE_ANYWHERE std::uint32_t first_region_past(const RegionBatch& batch, std::uint64_t offset) {
  std::uint32_t low = 0;
  for (std::uint32_t high = batch.count; low < high;) {
    const std::uint32_t middle = (low + high) / 2;
    if (batch.regions[middle].end > offset) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace grid

// One thread's work. Each block takes an equal stretch of the run, and all its threads call
// `add(region, sum)` for the same regions. A region's sums and its length_term add up to its
// fingerprint.
template <class Add>
RANKTAPE_ANYWHERE void sum_share(const RegionBatch& batch, GridPlace place, Add add) {
  const std::uint64_t stretch = (batch.bytes() + place.blocks - 1) / place.blocks;
  const std::uint64_t from = stretch * place.block;
  const std::uint64_t to = from + stretch;
  for (std::uint32_t region = grid::first_region_past(batch, from);
       region < batch.count && batch.begin_of(region) < to; ++region) {
    const std::uint64_t begin = batch.begin_of(region);
    const std::uint64_t bytes = batch.regions[region].end - begin;
    const std::uint64_t first = grid::word_at_border(from > begin ? from - begin : 0, bytes);
    const std::uint64_t end = grid::word_at_border(to - begin, bytes);
    add(region, grid::sum_region(batch.regions[region].data, bytes, first + place.thread, end,
                                 place.threads));
  }
}

}  // namespace ranktape::kernels
