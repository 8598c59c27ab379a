#include "kernels/reduce.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "kernels/reduce_targets.hpp"
#include "kernels/uncached.hpp"

namespace ranktape::kernels {
namespace {

// Small, so that the reads of all inputs and the write of the output are under way together.
constexpr std::size_t kBlockBytes = 512;
constexpr std::size_t kPrefetchBytes = 2048;  // the processor's own prefetcher stops at each page

struct alignas(kCacheLineBytes) Block : std::array<std::byte, kBlockBytes> {};

const ReduceTarget& best_target() {
  static const ReduceTarget best = reduce_targets().front();
  return best;
}

bool is_aligned(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kCacheLineBytes == 0;
}

// Calls `make(offset, bytes, place)` for each block of the output. `place` is where to put it.
template <class Make>
void write_blocks(std::span<const std::byte* const> inputs, std::span<std::byte> output,
                  const Make& make) {
  const bool streams = output.size() >= kUncachedBytes && is_aligned(output.data());
  const auto stream = best_target().stream;
  Block staged;
  for (std::size_t offset = 0; offset < output.size(); offset += kBlockBytes) {
    if (offset + kPrefetchBytes + kBlockBytes <= output.size()) {
      for (const std::byte* input : inputs) {
        for (std::size_t line = 0; line < kBlockBytes; line += kCacheLineBytes) {
          __builtin_prefetch(input + offset + kPrefetchBytes + line);
        }
      }
    }
    const std::size_t bytes = std::min(kBlockBytes, output.size() - offset);
    if (streams && bytes == kBlockBytes) {
      make(offset, bytes, staged.data());
      stream(staged.data(), &output[offset], bytes);
    } else {
      make(offset, bytes, &output[offset]);
    }
  }
  if (streams) hwy::FlushStream();
}

template <class T>
void scale(const ReduceShape& shape, T factor, const std::byte* input, std::byte* output) {
  Block factors;
  for (std::size_t at = 0; at < kBlockBytes; at += sizeof(T)) {
    std::memcpy(&factors[at], &factor, sizeof(T));
  }
  ReduceStep* const multiply = best_target().step_for(shape.element, Operator::prod);
  write_blocks({&input, 1}, {output, shape.count * sizeof(T)},
               [&](std::size_t offset, std::size_t bytes, std::byte* place) {
                 multiply(input + offset, factors.data(), place, bytes / sizeof(T));
               });
}

template <class T>
void divide(std::size_t count, std::size_t ranks, std::byte* output) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  for (std::byte* place = output; place != output + count * sizeof(T); place += sizeof(T)) {
    T value;
    std::memcpy(&value, place, sizeof(T));
    value = static_cast<T>(value / static_cast<Wide>(ranks));
    std::memcpy(place, &value, sizeof(T));
  }
}

std::size_t bytes_of(Element element) {
  std::size_t bytes = 0;
  with_type(element, [&]<class T>(T) { bytes = sizeof(T); });
  return bytes;
}

}  // namespace

void prepare(const ReduceShape& shape, std::size_t ranks, const std::byte* scalar,
             const std::byte* input, std::byte* contribution) {
  with_type(shape.element, [&]<class T>(T factor) {
    if (shape.op == Operator::pre_mul_sum) {
      std::memcpy(&factor, scalar, sizeof(T));
      scale(shape, factor, input, contribution);
    } else if (shape.op == Operator::avg && !std::is_integral_v<T>) {
      using Value = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
      scale(shape, T(static_cast<Value>(1.0 / static_cast<double>(ranks))), input, contribution);
    } else {
      std::memcpy(contribution, input, shape.count * sizeof(T));
    }
  });
}

void combine(const ReduceShape& shape, std::span<const std::byte* const> contributions,
             std::byte* output) {
  const std::size_t element_bytes = bytes_of(shape.element);
  if (contributions.size() == 1) {
    std::memcpy(output, contributions.front(), shape.count * element_bytes);
    return;
  }
  ReduceStep* const step = best_target().step_for(shape.element, shape.op);
  std::array<Block, 2> partial;
  const unsigned shift = std::countr_zero(element_bytes);
  write_blocks(contributions, {output, shape.count * element_bytes},
               [&](std::size_t offset, std::size_t bytes, std::byte* place) {
                 const std::byte* so_far = contributions.front() + offset;
                 for (std::size_t rank = 1; rank < contributions.size(); ++rank) {
                   const bool is_last = rank + 1 == contributions.size();
                   std::byte* const result = is_last ? place : partial[rank % 2].data();
                   step(so_far, contributions[rank] + offset, result, bytes >> shift);
                   so_far = result;
                 }
               });
  if (shape.op != Operator::avg) return;
  with_type(shape.element, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>)
      divide<T>(shape.count, contributions.size(), output);  // M11
  });
}

void copy_uncached(const std::byte* from, std::byte* to, std::size_t bytes) {
  const std::size_t lines = is_aligned(from) && is_aligned(to) ? bytes / kCacheLineBytes : 0;
  const std::size_t streamed = lines * kCacheLineBytes;
  best_target().stream(from, to, streamed);
  hwy::FlushStream();
  std::memcpy(to + streamed, from + streamed, bytes - streamed);
}

}  // namespace ranktape::kernels
