// The inner loops of the reductions, once for each kind of processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/minifloat.hpp"
#include "kernels/reduce.hpp"

namespace ranktape::kernels {

inline constexpr std::size_t kCacheLineBytes = 64;

// Element by element, `result` = `left` op `right`. The result overlaps neither.
using ReduceStep = void(const std::byte* left, const std::byte* right, std::byte* result,
                        std::size_t count);

// All give the same bits, but for the sign and payload of a NaN.
struct ReduceTarget {
  const char* name;
  ReduceStep* (*step_for)(Element element, Operator op);
  // Copies to whole aligned lines, past the cache. A fence must follow before another thread reads.
  void (*stream)(const std::byte* from, std::byte* to, std::size_t bytes);
};

// Those that this processor can run. `prepare` and `combine` use the first.
std::vector<ReduceTarget> reduce_targets();

template <class Visit>
void with_type(Element element, const Visit& visit) {
  switch (element) {
    case Element::int8: return visit(std::int8_t{});
    case Element::uint8: return visit(std::uint8_t{});
    case Element::int32: return visit(std::int32_t{});
    case Element::uint32: return visit(std::uint32_t{});
    case Element::int64: return visit(std::int64_t{});
    case Element::uint64: return visit(std::uint64_t{});
    case Element::float16: return visit(Float16{});
    case Element::float32: return visit(float{});
    case Element::float64: return visit(double{});
    case Element::bfloat16: return visit(Bfloat16{});
    case Element::float8_e4m3: return visit(Float8E4m3{});
    case Element::float8_e5m2: return visit(Float8E5m2{});
  }
}

}  // namespace ranktape::kernels
