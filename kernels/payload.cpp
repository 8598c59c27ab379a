#include "kernels/payload.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ranktape::kernels {

Values moved_values(Element element, std::uint64_t key) {
  switch (element) {
    case Element::int8:
    case Element::uint8: return {key, 1};
    case Element::int32:
    case Element::uint32: return {key, 4};
    case Element::int64:
    case Element::uint64: return {key, 8};
    case Element::float16: return {key, 2, 10};
    case Element::float32: return {key, 4, 23};
    case Element::float64: return {key, 8, 52};
    case Element::bfloat16: return {key, 2, 7};
    case Element::float8_e4m3: return {key, 1, 3};
    case Element::float8_e5m2: return {key, 1, 2};
  }
  return {key};
}

Values reduced_values(Element element, Operator op, std::uint32_t ranks, std::uint64_t key) {
  constexpr std::uint32_t kContributorsMax = 32;  // verifying an element costs a draw for each
  constexpr std::uint32_t kAveragedMax = 8;       // each may add a rounding
  constexpr std::uint32_t kFactorsMax = 6;        // of 1 or 2, so that int8 holds their product

  Values values = moved_values(element, key);
  const bool is_float = values.mantissa_bits != 0;
  // The type holds every whole number up to this.
  std::uint32_t limit = values.element_bytes == 1 ? 127 : 1U << 16U;
  if (is_float) limit = 2U << std::min(values.mantissa_bits, 15U);

  values.op = op;
  values.ranks = ranks;
  values.contributors = std::min({ranks, kContributorsMax, limit / 2});
  if (op == Operator::avg && is_float) {
    values.contributors = std::min(values.contributors, kAveragedMax);
  }
  values.largest = op == Operator::max || op == Operator::min ? limit : limit / values.contributors;
  if (op == Operator::prod) {
    values.contributors = std::min(ranks, kFactorsMax);
    values.largest = 2;
  }
  if (op != Operator::avg || !is_float) return values;

  // M11: 1/n is rounded, and then each product and each sum.
  const int mantissa_bits = static_cast<int>(values.mantissa_bits);
  const double smallest_normal = std::ldexp(1.0, 1 - static_cast<int>(exponent_bias(values)));
  if (std::has_single_bit(ranks) && 1.0 / ranks >= smallest_normal) return values;
  const double rounding = std::ldexp(1.0, -mantissa_bits - 1);
  values.relative_error = std::expm1((values.contributors + 3) * std::log1p(rounding));
  if (1.0 / ranks < smallest_normal) {
    values.absolute_error = 2 * limit * std::ldexp(smallest_normal, -mantissa_bits);
  }
  return values;
}

}  // namespace ranktape::kernels
