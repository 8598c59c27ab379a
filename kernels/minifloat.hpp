// Floating-point formats narrower than float, which the host computes in float and rounds back.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ranktape::kernels {

enum class Overflow : std::uint8_t {
  to_infinity,
  saturates,              // as CUDA converts to fp8
  saturates_no_infinity,  // ... and the top exponent holds numbers, but for one NaN
};

template <class Bits, unsigned kExponentBits, unsigned kMantissaBits, Overflow kOverflow>
class Minifloat {
 public:
  Minifloat() = default;
  // Rounds to nearest, ties to even.
  explicit Minifloat(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    const std::uint32_t tie_breaker = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1U);
    const std::uint32_t normal = (magnitude - kRebias + tie_breaker) >> kDropped;
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + kSubnormalPivot) -
        std::bit_cast<std::uint32_t>(kSubnormalPivot);
    std::uint32_t narrow = magnitude < kSmallestNormal ? subnormal : std::min(normal, kLargest);
    if constexpr (kIsShortFloat) narrow = normal;
    if (magnitude > kFloatInfinity) narrow = kNan;
    bits_ = static_cast<Bits>(narrow | ((wide >> 31U) << kSignShift));
  }

  explicit operator float() const {
    if constexpr (kIsShortFloat) return std::bit_cast<float>(std::uint32_t{bits_} << kDropped);
    const std::uint32_t magnitude = bits_ & kNan;
    std::uint32_t wide = (magnitude << kDropped) + kRebias;
    if (magnitude < (1U << kMantissaBits)) {
      wide = std::bit_cast<std::uint32_t>(
          std::bit_cast<float>(std::bit_cast<std::uint32_t>(kSubnormalPivot) + magnitude) -
          kSubnormalPivot);
    }
    if (magnitude >= kFirstSpecial) wide = kFloatInfinity | (magnitude << kDropped);
    return std::bit_cast<float>(wide | ((std::uint32_t{bits_} >> kSignShift) << 31U));
  }

 private:
  static constexpr bool kIsShortFloat = kExponentBits == 8;  // its range is that of float
  static constexpr unsigned kSignShift = kExponentBits + kMantissaBits;
  static constexpr unsigned kDropped = 23 - kMantissaBits;
  static constexpr std::uint32_t kFloatInfinity = 0x7f800000U;
  static constexpr std::uint32_t kRebias = (128 - (1U << (kExponentBits - 1))) << 23U;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23U);
  // A float whose last place is worth one subnormal step, so that adding it does the rounding.
  static constexpr float kSubnormalPivot =
      std::bit_cast<float>(kSmallestNormal + (kDropped << 23U));
  static constexpr std::uint32_t kNan = (1U << kSignShift) - 1;
  static constexpr std::uint32_t kFirstSpecial =
      kOverflow == Overflow::saturates_no_infinity ? kNan : kNan >> kMantissaBits << kMantissaBits;
  static constexpr std::uint32_t kLargest =
      kOverflow == Overflow::to_infinity ? kFirstSpecial : kFirstSpecial - 1;

  Bits bits_;
};

using Float16 = Minifloat<std::uint16_t, 5, 10, Overflow::to_infinity>;
using Bfloat16 = Minifloat<std::uint16_t, 8, 7, Overflow::to_infinity>;
using Float8E4m3 = Minifloat<std::uint8_t, 4, 3, Overflow::saturates_no_infinity>;
using Float8E5m2 = Minifloat<std::uint8_t, 5, 2, Overflow::saturates>;

}  // namespace ranktape::kernels
