#include "kernels/payload.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "kernels/pacing.hpp"

namespace ranktape::kernels {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::size_t kCount = 64;
constexpr std::uint64_t kKey = 7;
constexpr std::uint64_t kHour = 3'600'000'000'000;

Bytes filled(const Values& values, std::uint32_t rank, std::uint64_t threads = 1) {
  Bytes data(kCount * values.element_bytes);
  for (std::uint64_t thread = 0; thread < threads; ++thread) {
    fill_share({.values = values, .rank = rank, .count = kCount, .data = data.data()}, thread,
               threads);
  }
  return data;
}

Tally verified(const Values& values, const Bytes& data) {
  return verify_share({.values = values, .block = kCount, .count = kCount, .data = data.data()}, 0,
                      1);
}

// By the virtual GPUs' arithmetic, which shares no code with the prediction.
Bytes reduced(Element element, const Values& values, const std::vector<std::uint32_t>& order) {
  const ReduceShape shape{element, values.op, kCount};
  const std::uint64_t one = encode(values, 1);
  std::vector<Bytes> parts(order.size(), Bytes(kCount * values.element_bytes));
  std::vector<const std::byte*> contributions;
  for (std::size_t at = 0; at < order.size(); ++at) {
    prepare(shape, values.ranks, reinterpret_cast<const std::byte*>(&one),
            filled(values, order[at]).data(), parts[at].data());
    contributions.push_back(parts[at].data());
  }
  Bytes output(kCount * values.element_bytes);
  combine(shape, contributions, output.data());
  return output;
}

std::vector<std::uint32_t> ring_of(std::uint32_t ranks, std::uint32_t first = 0) {
  std::vector<std::uint32_t> order(ranks);
  for (std::uint32_t at = 0; at < ranks; ++at) order[at] = (first + at) % ranks;
  return order;
}

TEST(Payload, D4_EveryReductionVerifiesInAnyOrder) {
  for (int type = 0; type <= static_cast<int>(Element::float8_e5m2); ++type) {
    for (int op = 0; op <= static_cast<int>(Operator::pre_mul_sum); ++op) {
      for (const std::uint32_t ranks : {1, 2, 3, 8, 100}) {
        SCOPED_TRACE(testing::Message() << "type " << type << " op " << op << " ranks " << ranks);
        const auto element = static_cast<Element>(type);
        const Values values = reduced_values(element, static_cast<Operator>(op), ranks, kKey);
        std::vector<std::uint32_t> backwards = ring_of(ranks, ranks / 2);
        std::ranges::reverse(backwards);
        const Tally one = verified(values, reduced(element, values, ring_of(ranks)));
        const Tally other = verified(values, reduced(element, values, backwards));
        EXPECT_EQ(one.wrong + other.wrong, 0U);
        EXPECT_EQ(one.digest, other.digest);
      }
    }
  }
}

TEST(Payload, ASumThatLacksAnyOneRankIsWrong) {
  for (const Element element : {Element::int8, Element::bfloat16, Element::float32}) {
    const Values values = reduced_values(element, Operator::sum, 40, kKey);
    for (std::uint32_t first = 0; first < values.ranks; ++first) {
      std::vector<std::uint32_t> order = ring_of(values.ranks, first);
      order.pop_back();
      EXPECT_GT(verified(values, reduced(element, values, order)).wrong, 0U);
    }
  }
}

TEST(Payload, M11_OnlyAnInexactAverageHasATolerance) {
  EXPECT_EQ(reduced_values(Element::float32, Operator::avg, 4, kKey).relative_error, 0);
  EXPECT_EQ(reduced_values(Element::int32, Operator::avg, 3, kKey).relative_error, 0);
  const Values values = reduced_values(Element::float32, Operator::avg, 3, kKey);
  EXPECT_GT(values.relative_error, 0);
  Bytes output = reduced(Element::float32, values, ring_of(3));
  output[5 * sizeof(float)] ^= std::byte{0x80};  // 128 units in the last place
  const Tally tally = verified(values, output);
  EXPECT_EQ(tally.wrong, 1U);
  EXPECT_EQ(tally.first_wrong, 5U);
}

TEST(Payload, MovedBytesDependOnKeyAndRankButNotOnTypeOrGrid) {
  const Values bytes = moved_values(Element::uint8, kKey);
  const Bytes as_floats = filled(moved_values(Element::float32, kKey), 0, 5);
  EXPECT_EQ(filled(bytes, 0), Bytes(as_floats.begin(), as_floats.begin() + kCount));  // M4
  EXPECT_EQ(verified(bytes, filled(bytes, 0)).wrong, 0U);
  EXPECT_GT(verified(bytes, filled(bytes, 1)).wrong, kCount / 2);
  EXPECT_GT(verified(bytes, filled(moved_values(Element::uint8, kKey + 1), 0)).wrong, kCount / 2);
}

TEST(Payload, EncodesAsTheStandardsDo) {
  EXPECT_EQ(encode(moved_values(Element::float16, 0), 1), 0x3c00U);
  EXPECT_EQ(encode(moved_values(Element::bfloat16, 0), 3), 0x4040U);
  EXPECT_EQ(encode(moved_values(Element::float8_e4m3, 0), 1), 0x38U);
}

TEST(Gate, PassesWhenSignalledOrReleasedAndOtherwiseExpires) {
  const auto state_after = [](std::uint32_t awaited, std::uint32_t release, std::uint64_t budget) {
    std::uint32_t state = 0;
    hold(Gate{&awaited, 2, &release, budget, &state});
    return static_cast<GateState>(state);
  };
  EXPECT_EQ(state_after(2, 0, 0), GateState::passed);
  EXPECT_EQ(state_after(1, 1, kHour), GateState::passed);
  EXPECT_EQ(state_after(1, 0, 1000), GateState::expired);
}

TEST(Gate, ShowsThatItHolds) {
  std::uint32_t awaited = 0;
  std::uint32_t release = 0;
  std::uint32_t state = 0;
  std::thread stream([&] { hold(Gate{&awaited, 1, &release, kHour, &state}); });
  while (peek(&state) == 0) std::this_thread::yield();
  EXPECT_EQ(static_cast<GateState>(peek(&state)), GateState::holding);
  give({&awaited, 1});
  stream.join();
  EXPECT_EQ(static_cast<GateState>(state), GateState::passed);
}

}  // namespace
}  // namespace ranktape::kernels
