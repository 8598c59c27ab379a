// Highway compiles this file once for each target. The plain loops say what is computed, and tests
// hold the vector code for the narrow formats against them.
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

using Floats = hn::ScalableTag<float>;
using Words = hn::Repartition<std::uint32_t, Floats>;
using Shorts = hn::Repartition<std::uint16_t, Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;

template <Operator kOp>
HWY_INLINE hn::Vec<Floats> apply_to_floats(hn::Vec<Floats> a, hn::Vec<Floats> b) {
  if constexpr (kOp == Operator::sum) return hn::Add(a, b);
  if constexpr (kOp == Operator::prod) return hn::Mul(a, b);
  const auto is_beyond = kOp == Operator::max ? hn::Lt(a, b) : hn::Lt(b, a);
  return hn::IfThenElse(hn::Or(is_beyond, hn::IsNaN(a)), b, a);
}

// These processors convert float16 themselves. A product is also multiplied by `kScale`.
template <Operator kOp, int kScale = 1>
HWY_INLINE hn::Vec<Shorts> apply_to_halves(hn::Vec<Shorts> a, hn::Vec<Shorts> b) {
  using Part = hn::Half<Shorts>;
  using Halves = hn::Rebind<hwy::float16_t, Floats>;
  const auto apply_to_part = [](hn::Vec<Part> left, hn::Vec<Part> right) HWY_ATTR {
    auto value = apply_to_floats<kOp>(hn::PromoteTo(Floats(), hn::BitCast(Halves(), left)),
                                      hn::PromoteTo(Floats(), hn::BitCast(Halves(), right)));
    if constexpr (kOp == Operator::prod && kScale != 1) {
      value = hn::Mul(value, hn::Set(Floats(), kScale));
    }
    return hn::BitCast(Part(), hn::DemoteTo(Halves(), value));
  };
  return hn::Combine(Shorts(), apply_to_part(hn::UpperHalf(Part(), a), hn::UpperHalf(Part(), b)),
                     apply_to_part(hn::LowerHalf(a), hn::LowerHalf(b)));
}

// Adds what makes dropping the low bits round to nearest, ties to even.
template <int kDropped, class Vector>
HWY_INLINE Vector rounded(Vector bits) {
  const hn::DFromV<Vector> lanes;
  const Vector is_odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(lanes, 1));
  return hn::Add(hn::Add(bits, hn::Set(lanes, (1 << (kDropped - 1)) - 1)), is_odd);
}

// Even and odd elements take turns in the upper half of a float, so none changes its lane.
template <Operator kOp>
HWY_INLINE hn::Vec<Words> apply_to_bfloats(hn::Vec<Words> a, hn::Vec<Words> b) {
  const auto upper = hn::Set(Words(), 0xffff0000U);
  const auto apply_to_upper = [](hn::Vec<Words> left, hn::Vec<Words> right) HWY_ATTR {
    const auto value =
        apply_to_floats<kOp>(hn::BitCast(Floats(), left), hn::BitCast(Floats(), right));
    const auto bits = hn::BitCast(Words(), value);
    return hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(value)),
                          hn::Or(bits, hn::Set(Words(), 0x7fff0000U)), rounded<16>(bits));
  };
  const auto even = apply_to_upper(hn::ShiftLeft<16>(a), hn::ShiftLeft<16>(b));
  const auto odd = apply_to_upper(hn::And(a, upper), hn::And(b, upper));
  return hn::OrAnd(hn::ShiftRight<16>(even), odd, upper);
}

// Likewise in the upper half of a float16, whose first byte e5m2 is. e4m3 goes one bit lower, where
// it stands for a 256th of its value. To round twice changes no result, as a test of all shows.
template <Operator kOp, class T>
HWY_INLINE hn::Vec<Bytes> apply_to_float8s(hn::Vec<Bytes> a, hn::Vec<Bytes> b) {
  constexpr bool kIsE4m3 = std::is_same_v<T, Float8E4m3>;
  constexpr int kDropped = kIsE4m3 ? 7 : 8;
  const auto widen = [=](hn::Vec<Shorts> pairs) HWY_ATTR {
    const auto placed =
        hn::ShiftRight<8 - kDropped>(hn::BitCast(hn::RebindToSigned<Shorts>(), pairs));
    return hn::And(hn::BitCast(Shorts(), placed), hn::Set(Shorts(), 0x8000 | 0x7f << kDropped));
  };
  const auto magnitude_of = [=](hn::Vec<Shorts> halves) HWY_ATTR {
    return hn::ShiftRight<kDropped>(rounded<kDropped>(hn::And(halves, hn::Set(Shorts(), 0x7fff))));
  };
  const auto left = hn::BitCast(Shorts(), a);
  const auto right = hn::BitCast(Shorts(), b);
  constexpr int kScale = kIsE4m3 ? 256 : 1;
  const auto even =
      apply_to_halves<kOp, kScale>(widen(hn::ShiftLeft<8>(left)), widen(hn::ShiftLeft<8>(right)));
  const auto odd = apply_to_halves<kOp, kScale>(widen(left), widen(right));

  const auto magnitude =
      hn::BitCast(Bytes(), hn::Or(magnitude_of(even), hn::ShiftLeft<8>(magnitude_of(odd))));
  const auto tops =
      hn::BitCast(Bytes(), hn::OrAnd(hn::ShiftRight<8>(even), odd, hn::Set(Shorts(), 0xff00)));
  const auto sign = hn::Set(Bytes(), 0x80);
  const auto value =
      hn::OrAnd(hn::Min(magnitude, hn::Set(Bytes(), kIsE4m3 ? 0x7e : 0x7b)), tops, sign);
  if constexpr (kIsE4m3) {  // its NaN has passed for a number
    constexpr bool kIgnoresNan = kOp == Operator::max || kOp == Operator::min;
    const auto a_is_nan = hn::Eq(hn::Or(a, sign), hn::Set(Bytes(), 0xff));
    const auto b_is_nan = hn::Eq(hn::Or(b, sign), hn::Set(Bytes(), 0xff));
    return hn::IfThenElse(a_is_nan, kIgnoresNan ? b : a,
                          hn::IfThenElse(b_is_nan, kIgnoresNan ? a : b, value));
  } else {  // a conversion makes each NaN a quiet one
    const auto is_nan = hn::Eq(hn::Or(tops, hn::Set(Bytes(), 0x81)), hn::Set(Bytes(), 0xff));
    return hn::IfThenElse(is_nan, hn::Or(tops, hn::Set(Bytes(), 0x7f)), value);
  }
}

// The compiler does poorly with the formats narrower than float. Returns how many were done.
template <Operator kOp, class T>
HWY_INLINE std::size_t step_minifloats(const std::byte* left, const std::byte* right,
                                       std::byte* result, std::size_t count) {
  std::size_t at = 0;
  for (; at + hn::Lanes(Bytes()) <= count * sizeof(T); at += hn::Lanes(Bytes())) {
    const auto a = hn::LoadU(Bytes(), reinterpret_cast<const std::uint8_t*>(left + at));
    const auto b = hn::LoadU(Bytes(), reinterpret_cast<const std::uint8_t*>(right + at));
    hn::Vec<Bytes> value;
    if constexpr (std::is_same_v<T, Float16>) {
      value = hn::BitCast(Bytes(),
                          apply_to_halves<kOp>(hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b)));
    } else if constexpr (std::is_same_v<T, Bfloat16>) {
      value = hn::BitCast(Bytes(),
                          apply_to_bfloats<kOp>(hn::BitCast(Words(), a), hn::BitCast(Words(), b)));
    } else {
      value = apply_to_float8s<kOp, T>(a, b);
    }
    hn::StoreU(value, Bytes(), reinterpret_cast<std::uint8_t*>(result + at));
  }
  return at / sizeof(T);
}

void stream(const std::byte* from, std::byte* to, std::size_t bytes) {
  const hn::ScalableTag<std::uint64_t> words;
  for (std::size_t i = 0; i < bytes / sizeof(std::uint64_t); i += hn::Lanes(words)) {
    hn::Stream(hn::LoadU(words, reinterpret_cast<const std::uint64_t*>(from) + i), words,
               reinterpret_cast<std::uint64_t*>(to) + i);
  }
}
#else
template <Operator kOp, class T>
std::size_t step_minifloats(const std::byte* /*left*/, const std::byte* /*right*/,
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
  if constexpr (!std::is_arithmetic_v<T>) i = step_minifloats<kOp, T>(left, right, result, count);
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
