// Highway compiles this file once for each target. The compiler vectorises the plain loops, so each
// rule of rounding is written once.
#include "kernels/reduce_targets.hpp"

#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/processor.hpp"

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce_targets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ranktape::kernels::HWY_NAMESPACE {
namespace {

template <Operator kOp, class T>
HWY_INLINE T apply(T left, T right) {
  using Value = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  // Unsigned for integers, so that they wrap.
  using Unsigned = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  using Operand = std::conditional_t<std::is_integral_v<T>, Unsigned, Value>;
  if constexpr (kOp == Operator::sum) {
    return T(Operand(left) + Operand(right));
  } else if constexpr (kOp == Operator::prod) {
    return T(Operand(left) * Operand(right));
  } else {
    const auto a = Value(left);
    const auto b = Value(right);
    return T((kOp == Operator::max ? a < b : b < a) || std::isnan(a) ? b : a);
  }
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
namespace hn = hwy::HWY_NAMESPACE;

// These processors convert float16 themselves. Returns how many elements were done.
template <Operator kOp>
HWY_INLINE std::size_t step_halves(const std::byte* left, const std::byte* right, std::byte* result,
                                   std::size_t count) {
  const hn::ScalableTag<float> floats;
  const hn::Rebind<hwy::float16_t, decltype(floats)> halves;
  using Half = hwy::float16_t;
  std::size_t i = 0;
  for (; i + hn::Lanes(floats) <= count; i += hn::Lanes(floats)) {
    const auto a =
        hn::PromoteTo(floats, hn::LoadU(halves, reinterpret_cast<const Half*>(left) + i));
    const auto b =
        hn::PromoteTo(floats, hn::LoadU(halves, reinterpret_cast<const Half*>(right) + i));
    auto value = kOp == Operator::sum ? hn::Add(a, b) : hn::Mul(a, b);
    if constexpr (kOp == Operator::max || kOp == Operator::min) {
      const auto is_beyond = kOp == Operator::max ? hn::Lt(a, b) : hn::Lt(b, a);
      value = hn::IfThenElse(hn::Or(is_beyond, hn::IsNaN(a)), b, a);
    }
    hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<Half*>(result) + i);
  }
  return i;
}

void stream(const std::byte* from, std::byte* to, std::size_t bytes) {
  const hn::ScalableTag<std::uint64_t> words;
  for (std::size_t i = 0; i < bytes / sizeof(std::uint64_t); i += hn::Lanes(words)) {
    hn::Stream(hn::Load(words, reinterpret_cast<const std::uint64_t*>(from) + i), words,
               reinterpret_cast<std::uint64_t*>(to) + i);
  }
}
#else
template <Operator kOp>
std::size_t step_halves(const std::byte* /*left*/, const std::byte* /*right*/,
                        std::byte* /*result*/, std::size_t /*count*/) {
  return 0;
}

void stream(const std::byte* from, std::byte* to, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}
#endif

template <Operator kOp, class T>
void step(const std::byte* HWY_RESTRICT left, const std::byte* HWY_RESTRICT right,
          std::byte* HWY_RESTRICT result, std::size_t count) {
  std::size_t i = 0;
  if constexpr (std::is_same_v<T, Float16>) i = step_halves<kOp>(left, right, result, count);
  for (; i < count; ++i) {
    T a;
    T b;
    std::memcpy(&a, left + i * sizeof(T), sizeof(T));
    std::memcpy(&b, right + i * sizeof(T), sizeof(T));
    const T value = apply<kOp>(a, b);
    std::memcpy(result + i * sizeof(T), &value, sizeof(T));
  }
}

ReduceStep* step_for(Element element, Operator op) {
  ReduceStep* found = nullptr;
  with_type(element, [&]<class T>(T) {
    switch (op) {
      case Operator::prod: found = step<Operator::prod, T>; break;
      case Operator::max: found = step<Operator::max, T>; break;
      case Operator::min: found = step<Operator::min, T>; break;
      default: found = step<Operator::sum, T>;
    }
  });
  return found;
}

}  // namespace
}  // namespace ranktape::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranktape::kernels {

std::vector<ReduceTarget> reduce_targets() {
  std::vector<ReduceTarget> targets;
#if HWY_TARGETS & HWY_AVX3
  if (has_avx512()) targets.push_back({"avx512", N_AVX3::step_for, N_AVX3::stream});
#endif
#if HWY_TARGETS & HWY_AVX2
  if (has_avx2()) targets.push_back({"avx2", N_AVX2::step_for, N_AVX2::stream});
#endif
  targets.push_back({"baseline", HWY_STATIC_DISPATCH(step_for), HWY_STATIC_DISPATCH(stream)});
  return targets;
}

}  // namespace ranktape::kernels
#endif
