// NCCL's reductions on the host, in two halves: each rank prepares its contribution, and each
// receiver combines them all. Combining goes in rank order and rounds to the element type at every
// step, so all ranks get the same bits (D2). Buffers need no alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ranktape::kernels {

// The values are NCCL's (M10).
enum class Element : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

enum class Operator : std::uint8_t { sum, prod, max, min, avg, pre_mul_sum };

struct ReduceShape {
  Element element = Element::float32;
  Operator op = Operator::sum;
  std::size_t count = 0;  // elements
};

// Copies `input`, multiplied by 1/`ranks` for a floating avg (M11), or by the one element at
// `scalar` for pre_mul_sum (M12).
void prepare(const ReduceShape& shape, std::size_t ranks, const std::byte* scalar,
             const std::byte* input, std::byte* contribution);

// `output` must not overlap a contribution. Integers wrap, and max and min ignore a NaN.
void combine(const ReduceShape& shape, std::span<const std::byte* const> contributions,
             std::byte* output);

}  // namespace ranktape::kernels
