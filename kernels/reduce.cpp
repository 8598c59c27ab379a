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

// A part's input goes on beyond its end, and to prefetch what is not there does no harm.
void prefetch(const std::byte* block) {
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(block) + kPrefetchBytes;
  for (std::size_t line = 0; line < kBlockBytes; line += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + line));
  }
}

void stream_block(const std::byte* from, std::byte* to, std::size_t bytes) {
  if (bytes == kBlockBytes && is_aligned(to)) {
    best_target().stream(from, to, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

// Calls `make(offset, bytes, place)` for each block of the output. `place` is where to put it.
template <class Make>
void write_blocks(std::span<const std::byte* const> inputs, std::span<std::byte> output,
                  std::span<std::byte* const> copies, const Make& make) {
  const bool streams = output.size() >= kUncachedBytes;
  Block staged;
  for (std::size_t offset = 0; offset < output.size(); offset += kBlockBytes) {
    for (const std::byte* input : inputs) prefetch(input + offset);
    const std::size_t bytes = std::min(kBlockBytes, output.size() - offset);
    std::byte* const place = streams ? staged.data() : &output[offset];
    make(offset, bytes, place);
    if (streams) stream_block(place, &output[offset], bytes);
    for (std::byte* copy : copies) stream_block(place, copy + offset, bytes);
  }
  if (streams || !copies.empty()) hwy::FlushStream();
}

template <class T>
void scale(const ReduceShape& shape, T factor, const std::byte* input, std::byte* output) {
  Block factors;
  for (std::size_t at = 0; at < kBlockBytes; at += sizeof(T)) {
    std::memcpy(&factors[at], &factor, sizeof(T));
  }
  ReduceStep* const multiply = best_target().step_for(shape.element, Operator::prod);
  write_blocks({&input, 1}, {output, shape.count * sizeof(T)}, {},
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
    } else if (shape.count * sizeof(T) >= kUncachedBytes) {
      copy_uncached(input, contribution, shape.count * sizeof(T));
    } else {
      std::memcpy(contribution, input, shape.count * sizeof(T));
    }
  });
}

void combine(const ReduceShape& shape, std::span<const std::byte* const> contributions,
             std::byte* output) {
  combine_and_copy(shape, contributions, output, {});
}

void combine_and_copy(const ReduceShape& shape, std::span<const std::byte* const> contributions,
                      std::byte* output, std::span<std::byte* const> copies) {
  const std::size_t element_bytes = bytes_of(shape.element);
  const unsigned shift = std::countr_zero(element_bytes);
  const std::size_t ranks = contributions.size();
  ReduceStep* const step = best_target().step_for(shape.element, shape.op);
  std::array<Block, 2> partial;
  const auto make = [&](std::size_t offset, std::size_t bytes, std::byte* place) {
    const std::byte* so_far = contributions.front() + offset;
    if (ranks == 1) std::memcpy(place, so_far, bytes);
    for (std::size_t rank = 1; rank < ranks; ++rank) {
      std::byte* const result = rank + 1 == ranks ? place : partial[rank % 2].data();
      step(so_far, contributions[rank] + offset, result, bytes >> shift);
      so_far = result;
    }
    if (shape.op != Operator::avg) return;
    with_type(shape.element, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) divide<T>(bytes / sizeof(T), ranks, place);  // M11
    });
  };
  write_blocks(contributions, {output, shape.count * element_bytes}, copies, make);
}

void copy_uncached(const std::byte* from, std::byte* to, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += kBlockBytes) {
    prefetch(from + offset);
    stream_block(from + offset, to + offset, std::min(kBlockBytes, bytes - offset));
  }
  hwy::FlushStream();
}

}  // namespace ranktape::kernels
