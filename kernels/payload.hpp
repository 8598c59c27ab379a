// What a replayed call is given, and what it must give back, for the host and the device alike.
//
// An input is a function of a key, a rank and an index, so any rank can work out any other's. In a
// reduction, only a few ranks give more than the identity to any one element. That keeps every
// intermediate exact in the element's type, on any number of ranks and in any order (D4).
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/fingerprint_terms.hpp"
#include "kernels/reduce.hpp"

namespace ranktape::kernels {

// How the inputs of one collective or message are drawn.
struct Values {
  std::uint64_t key = 0;
  std::uint32_t element_bytes = 1;
  std::uint32_t mantissa_bits = 0;  // 0 for an integer
  Operator op = Operator::sum;
  std::uint32_t ranks = 1;
  std::uint32_t contributors = 0;  // to each element; 0 if the data is only moved
  std::uint32_t largest = 1;       // a contribution is from 1 to this
  // M11: both are 0 where the result is exact.
  double relative_error = 0;
  double absolute_error = 0;
};

// Random bytes, which are the same whatever type they are sent as (M4).
Values moved_values(Element element, std::uint64_t key);
// A pre_mul_sum must scale by 1.
Values reduced_values(Element element, Operator op, std::uint32_t ranks, std::uint64_t key);

// A cell of host memory that a kernel sets as it begins, to show how far its stream has got.
struct Signal {
  std::uint32_t* cell = nullptr;
  std::uint32_t value = 0;
};

struct Fill {
  Values values;
  std::uint32_t rank = 0;
  std::uint64_t count = 0;
  void* data = nullptr;  // aligned to its elements
  Signal signal;
};

// Verify kernels add to it in any order.
struct Tally {
  static constexpr unsigned kIndexBits = 36;
  static constexpr std::uint64_t kIndexMax = (std::uint64_t{1} << kIndexBits) - 1;

  std::uint64_t digest = 0;  // of the outputs that are exact
  std::uint64_t wrong = 0;   // elements
  // The least of label << kIndexBits | index.
  std::uint64_t first_wrong = ~std::uint64_t{0};
};

// The output is a reduction of all ranks' inputs, or blocks from successive ranks.
struct Verify {
  Values values;
  std::uint32_t first_rank = 0;
  std::uint64_t block = 1;   // elements
  std::uint64_t offset = 0;  // of the elements that are taken from each input
  std::uint64_t count = 0;
  const void* data = nullptr;
  std::uint64_t salt = 0;  // for the digest
  std::uint32_t label = 0;
  Tally* tally = nullptr;
  Signal signal;
};

RANKTAPE_ANYWHERE std::uint64_t draw(std::uint64_t key, std::uint64_t index) {
  return word_term(key_of(index), key);
}

RANKTAPE_ANYWHERE std::uint32_t draw_below(std::uint64_t bits, std::uint32_t bound) {
  return static_cast<std::uint32_t>((bits >> 32U) * bound >> 32U);
}

RANKTAPE_ANYWHERE std::uint64_t exponent_bias(const Values& values) {
  return (std::uint64_t{1} << (8 * values.element_bytes - values.mantissa_bits - 2)) - 1;
}

// The bits of a whole number that the type holds exactly.
RANKTAPE_ANYWHERE std::uint64_t encode(const Values& values, std::uint32_t number) {
  if (values.mantissa_bits == 0 || number == 0) return number;
  unsigned power = 0;
  while (number >> power > 1) ++power;
  const std::uint64_t rest = number - (1U << power);
  const std::uint64_t fraction = power <= values.mantissa_bits
                                     ? rest << (values.mantissa_bits - power)
                                     : rest >> (power - values.mantissa_bits);
  return ((exponent_bias(values) + power) << values.mantissa_bits) + fraction;
}

// Whatever is negative or not finite comes out as no result that is ever expected.
RANKTAPE_ANYWHERE double decode(const Values& values, std::uint64_t bits) {
  constexpr unsigned kDoubleMantissa = 52;
  constexpr std::uint64_t kDoubleBias = 1023;
  if (values.mantissa_bits == 0) return static_cast<double>(bits);
  const std::uint64_t one = std::uint64_t{1} << values.mantissa_bits;
  const std::uint64_t exponent = bits >> values.mantissa_bits;
  double number = 0;
  if (values.mantissa_bits == kDoubleMantissa) {
    memcpy(&number, &bits, sizeof number);
    return number;
  }
  const std::uint64_t last_place =
      (kDoubleBias + (exponent == 0 ? 1 : exponent) - exponent_bias(values) - values.mantissa_bits)
      << kDoubleMantissa;
  memcpy(&number, &last_place, sizeof number);
  return number * static_cast<double>((bits & (one - 1)) + (exponent == 0 ? 0 : one));
}

RANKTAPE_ANYWHERE std::uint64_t moved_bits(const Values& values, std::uint32_t rank,
                                           std::uint64_t index) {
  const std::uint64_t byte = index * values.element_bytes;
  const std::uint64_t word = draw(values.key + key_of(rank), byte / kWordBytes);
  const unsigned unused = 64 - 8 * values.element_bytes;
  return word >> (8 * (byte % kWordBytes)) << unused >> unused;
}

// `lot` is the element's draw. The contributors are successive ranks, and `place` counts them.
RANKTAPE_ANYWHERE std::uint32_t contribution(const Values& values, std::uint64_t lot,
                                             std::uint32_t place) {
  if (place < values.contributors) return 1 + draw_below(draw(lot, place), values.largest);
  if (values.op == Operator::min) return values.largest;
  return values.op == Operator::prod ? 1 : 0;
}

RANKTAPE_ANYWHERE std::uint64_t input_bits(const Values& values, std::uint32_t rank,
                                           std::uint64_t index) {
  if (values.contributors == 0) return moved_bits(values, rank, index);
  const std::uint64_t lot = draw(values.key, index);
  const std::uint32_t place = (rank + draw_below(lot, values.ranks)) % values.ranks;
  return encode(values, contribution(values, lot, place));
}

RANKTAPE_ANYWHERE double reduced_number(const Values& values, std::uint64_t index) {
  const std::uint64_t lot = draw(values.key, index);
  std::uint32_t result = contribution(values, lot, 0);
  for (std::uint32_t place = 1; place < values.contributors; ++place) {
    const std::uint32_t next = contribution(values, lot, place);
    switch (values.op) {
      case Operator::prod: result *= next; break;
      case Operator::max: result = next > result ? next : result; break;
      case Operator::min: result = next < result ? next : result; break;
      default: result += next;
    }
  }
  if (values.op != Operator::avg) return result;
  const std::uint32_t truncated = result / values.ranks;  // M11
  return values.mantissa_bits == 0 ? truncated : static_cast<double>(result) / values.ranks;
}

RANKTAPE_ANYWHERE bool is_right(const Verify& verify, std::uint64_t index, std::uint64_t bits) {
  const Values& values = verify.values;
  if (values.contributors == 0) {
    const auto rank = static_cast<std::uint32_t>(verify.first_rank + index / verify.block);
    return bits == moved_bits(values, rank, verify.offset + index % verify.block);
  }
  const double expected = reduced_number(values, verify.offset + index);
  const double error = decode(values, bits) - expected;
  const double allowed = expected * values.relative_error + values.absolute_error;
  return error <= allowed && -error <= allowed;
}

// Calls `visit` with a value of the unsigned type that has this size.
template <class Visit>
RANKTAPE_ANYWHERE void with_bits(std::uint32_t bytes, const Visit& visit) {
  if (bytes == 1) visit(std::uint8_t{});
  if (bytes == 2) visit(std::uint16_t{});
  if (bytes == 4) visit(std::uint32_t{});
  if (bytes == 8) visit(std::uint64_t{});
}

RANKTAPE_ANYWHERE void give(const Signal& signal) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile std::uint32_t*>(signal.cell) = signal.value;
  __threadfence_system();
#else
  __atomic_store_n(signal.cell, signal.value, __ATOMIC_SEQ_CST);
#endif
}

// The part of thread number `thread` among `threads`.
RANKTAPE_ANYWHERE void fill_share(const Fill& fill, std::uint64_t thread, std::uint64_t threads) {
  if (thread == 0 && fill.signal.cell != nullptr) give(fill.signal);
  with_bits(fill.values.element_bytes, [&](auto zero) {
    using Bits = decltype(zero);
    for (std::uint64_t index = thread; index < fill.count; index += threads) {
      static_cast<Bits*>(fill.data)[index] =
          static_cast<Bits>(input_bits(fill.values, fill.rank, index));
    }
  });
}

// Returns what the thread is to add to the tally.
RANKTAPE_ANYWHERE Tally verify_share(const Verify& verify, std::uint64_t thread,
                                     std::uint64_t threads) {
  if (thread == 0 && verify.signal.cell != nullptr) give(verify.signal);
  Tally tally;
  with_bits(verify.values.element_bytes, [&](auto zero) {
    for (std::uint64_t index = thread; index < verify.count; index += threads) {
      const std::uint64_t bits = static_cast<const decltype(zero)*>(verify.data)[index];
      if (verify.values.relative_error == 0) {
        tally.digest += word_term(bits, key_of(index) + verify.salt);
      }
      if (is_right(verify, index, bits) || tally.wrong++ != 0) continue;
      tally.first_wrong = std::uint64_t{verify.label} << Tally::kIndexBits |
                          (index < Tally::kIndexMax ? index : Tally::kIndexMax);
    }
  });
  return tally;
}

}  // namespace ranktape::kernels
