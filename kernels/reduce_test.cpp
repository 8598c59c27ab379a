#include "kernels/reduce.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "kernels/reduce_targets.hpp"

namespace ranktape::kernels {
namespace {

using testing::ElementsAre;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
std::vector<T> reduce(Element element, Operator op, std::vector<std::vector<T>> inputs,
                      const std::vector<T>& scalars = {}) {
  const ReduceShape shape{element, op, inputs.front().size()};
  std::vector<std::vector<std::byte>> prepared;
  std::vector<const std::byte*> contributions;
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    // One byte in, so that every test also covers unaligned buffers.
    std::byte* contribution = prepared.emplace_back(shape.count * sizeof(T) + 1).data() + 1;
    prepare(shape, inputs.size(),
            scalars.empty() ? nullptr : reinterpret_cast<const std::byte*>(&scalars[rank]),
            reinterpret_cast<const std::byte*>(inputs[rank].data()), contribution);
    contributions.push_back(contribution);
  }
  std::vector<T> output(shape.count);
  combine(shape, contributions, reinterpret_cast<std::byte*>(output.data()));
  return output;
}

template <class T>
void expect_every_operator(Element element) {
  const auto result = [&](Operator op, const std::vector<T>& scalars = {}) {
    const std::vector<T> output =
        reduce<T>(element, op, {std::vector(37, T(2.0F)), std::vector(37, T(6.0F))}, scalars);
    EXPECT_EQ(float(output.front()), float(output.back()));
    return float(output.back());
  };
  SCOPED_TRACE(static_cast<int>(element));
  EXPECT_EQ(result(Operator::sum), 8);
  EXPECT_EQ(result(Operator::prod), 12);
  EXPECT_EQ(result(Operator::max), 6);
  EXPECT_EQ(result(Operator::min), 2);
  EXPECT_EQ(result(Operator::avg), 4);
  EXPECT_EQ(result(Operator::pre_mul_sum, {T(1.0F), T(2.0F)}), 14);
}

TEST(Reduce, EveryTypeHasEveryOperator) {
  expect_every_operator<std::int8_t>(Element::int8);
  expect_every_operator<std::uint8_t>(Element::uint8);
  expect_every_operator<std::int32_t>(Element::int32);
  expect_every_operator<std::uint32_t>(Element::uint32);
  expect_every_operator<std::int64_t>(Element::int64);
  expect_every_operator<std::uint64_t>(Element::uint64);
  expect_every_operator<Float16>(Element::float16);
  expect_every_operator<float>(Element::float32);
  expect_every_operator<double>(Element::float64);
  expect_every_operator<Bfloat16>(Element::bfloat16);
  expect_every_operator<Float8E4m3>(Element::float8_e4m3);
  expect_every_operator<Float8E5m2>(Element::float8_e5m2);
}

TEST(Reduce, IntegersWrapAndKeepTheirSign) {
  EXPECT_THAT(reduce<std::int8_t>(Element::int8, Operator::sum, {{127, -3}, {1, 1}}),
              ElementsAre(-128, -2));
  EXPECT_THAT(reduce<std::int8_t>(Element::int8, Operator::max, {{-1}, {1}}), ElementsAre(1));
  EXPECT_THAT(reduce<std::uint8_t>(Element::uint8, Operator::max, {{255}, {1}}), ElementsAre(255));
}

TEST(Reduce, M11IntegerAverageSumsThenDivides) {
  EXPECT_THAT(reduce<std::int32_t>(Element::int32, Operator::avg, {{1, -4}, {1, -3}}),
              ElementsAre(1, -3));
}

TEST(Reduce, M11FloatingAverageScalesBeforeItSums) {
  const Float16 large(60000.0F);
  EXPECT_EQ(float(reduce<Float16>(Element::float16, Operator::avg, {{large}, {large}})[0]), 60000);
}

TEST(Reduce, RoundsAfterEachRankInRankOrder) {
  const Bfloat16 big(256.0F);
  const Bfloat16 one(1.0F);
  EXPECT_EQ(float(reduce<Bfloat16>(Element::bfloat16, Operator::sum, {{big}, {one}, {one}})[0]),
            256);
  EXPECT_EQ(float(reduce<Bfloat16>(Element::bfloat16, Operator::sum, {{one}, {one}, {big}})[0]),
            258);
}

TEST(Reduce, MaxAndMinIgnoreNan) {
  for (const Operator op : {Operator::max, Operator::min}) {
    EXPECT_THAT(reduce<float>(Element::float32, op, {{kNan, 2}, {1, kNan}}), ElementsAre(1, 2));
  }
}

TEST(Reduce, EveryProcessorGivesTheSameBits) {
  constexpr std::size_t kPairs = 256 * 256;
  constexpr std::size_t kBytes = kPairs + 8 * 4093;
  std::mt19937 random(1);
  std::vector<std::byte> input(2 * kBytes + 1);
  for (std::byte& each : input) each = static_cast<std::byte>(random());
  for (std::size_t pair = 0; pair < kPairs; ++pair) {  // all that a float8 can meet
    input[1 + pair] = static_cast<std::byte>(pair);
    input[1 + kBytes + pair] = static_cast<std::byte>(pair >> 8U);
  }
  const auto targets = reduce_targets();
  for (int type = 0; type <= static_cast<int>(Element::float8_e5m2); ++type) {
    for (const Operator op : {Operator::sum, Operator::prod, Operator::max, Operator::min}) {
      with_type(static_cast<Element>(type), [&]<class T>(T) {
        T nan{};
        if constexpr (!std::is_integral_v<T>) nan = T(kNan);
        const auto result_on = [&](const ReduceTarget& target) {
          std::vector<T> result(kBytes / sizeof(T));
          target.step_for(static_cast<Element>(type), op)(
              &input[1], &input[kBytes + 1], reinterpret_cast<std::byte*>(result.data()),
              result.size());
          for (T& each : result) each = std::isnan(float(each)) ? nan : each;
          return std::string(reinterpret_cast<const char*>(result.data()), kBytes);
        };
        const std::string expected = result_on(targets.back());
        for (const ReduceTarget& target : targets) {
          EXPECT_TRUE(result_on(target) == expected)
              << target.name << ", type " << type << ", operator " << static_cast<int>(op);
        }
      });
    }
  }
}

TEST(Reduce, AnOutputTooLargeForTheCacheIsWholeAndNoLonger) {
  constexpr std::size_t kCount = (1U << 20U) + 5;
  std::vector<std::uint64_t> input(kCount + 2);
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = i;
  std::vector<const std::byte*> inputs;
  for (const int first : {0, 1, 2}) inputs.push_back(reinterpret_cast<std::byte*>(&input[first]));
  std::vector<std::uint64_t> room(kCount + 16);
  std::uint64_t* output = room.data();
  while (reinterpret_cast<std::uintptr_t>(output) % kCacheLineBytes != 0) ++output;
  combine({Element::uint64, Operator::sum, kCount}, inputs, reinterpret_cast<std::byte*>(output));
  std::size_t right = 0;
  while (output[right] == 3 * right + 3) ++right;
  EXPECT_EQ(right, kCount);
  EXPECT_EQ(output[kCount], 0U);
}

// Holds every finite value, and the rounding of every midpoint, against the format's definition.
template <class T, class Bits>
void expect_format(int mantissa_bits, int bias, unsigned finite_values) {
  const auto defined_value = [&](unsigned bits) {
    const int exponent = static_cast<int>(bits >> mantissa_bits);
    const double fraction = std::ldexp(bits % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  };
  const auto rounded = [](float value) { return unsigned{std::bit_cast<Bits>(T(value))}; };
  for (unsigned bits = 0; bits < finite_values; ++bits) {
    const auto value = static_cast<float>(defined_value(bits));
    ASSERT_EQ(float(std::bit_cast<T>(static_cast<Bits>(bits))), value);
    ASSERT_EQ(rounded(value), bits);
    ASSERT_EQ(float(T(-value)), -value);
    if (bits + 1 == finite_values) break;
    const auto midpoint = static_cast<float>((value + defined_value(bits + 1)) / 2);
    ASSERT_EQ(rounded(midpoint), bits + bits % 2);
    ASSERT_EQ(rounded(std::nextafter(midpoint, 0.0F)), bits);
    ASSERT_EQ(rounded(std::nextafter(midpoint, kInfinity)), bits + 1);
  }
  EXPECT_TRUE(std::isnan(float(T(kNan))));
}

TEST(Minifloat, FollowsItsDefinition) {
  expect_format<Float16, std::uint16_t>(10, 15, 0x7c00);
  expect_format<Bfloat16, std::uint16_t>(7, 127, 0x7f80);
  expect_format<Float8E4m3, std::uint8_t>(3, 7, 0x7f);
  expect_format<Float8E5m2, std::uint8_t>(2, 15, 0x7c);
}

TEST(Minifloat, Overflows) {
  EXPECT_EQ(float(Float16(65520.0F)), kInfinity);
  EXPECT_EQ(float(Bfloat16(-kInfinity)), -kInfinity);
  EXPECT_EQ(float(Float8E4m3(1e9F)), 448);
  EXPECT_EQ(float(Float8E5m2(-1e9F)), -57344);
}

}  // namespace
}  // namespace ranktape::kernels
