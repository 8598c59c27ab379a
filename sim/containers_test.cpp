// Each of the machine's containers, beside a standard one that does the same slowly.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <vector>

#include "sim/free_slots.hpp"
#include "sim/place_tree.hpp"
#include "sim/pooled_lists.hpp"
#include "sim/random.hpp"
#include "sim/ring.hpp"
#include "sim/short_list.hpp"

namespace ranktape::sim {
namespace {

TEST(ShortList, HoldsWhatAVectorWouldAsItOutgrowsItsRoomAndShrinksAgain) {
  Random random(1);
  ShortList<int, 3> list;
  std::vector<int> expected;
  for (int item = 0; item < 2000; ++item) {
    const auto is_erased = [&](int each) { return each % 3 == item % 3; };
    switch (random.below(12)) {
      case 0:
        list.clear();
        expected.clear();
        break;
      case 1:
      case 2:
        list.erase_if(is_erased);
        std::erase_if(expected, is_erased);
        break;
      default: list.push_back(item); expected.push_back(item);
    }
    ASSERT_EQ(std::vector<int>(list.begin(), list.end()), expected);
  }
}

TEST(PooledLists, HoldWhatVectorsWouldWhileTheyPassLinesToEachOther) {
  constexpr std::size_t kLists = 5;
  Random random(2);
  PooledLists<int> pool;
  std::array<PooledLists<int>::List, kLists> lists;
  std::array<std::vector<int>, kLists> expected;
  std::size_t longest = 0;
  for (int item = 0; item < 5000; ++item) {
    const std::size_t chosen = random.below(kLists);
    const auto is_erased = [&](int each) { return each % 3 == item % 3; };
    switch (random.below(40)) {
      case 0:
        pool.clear(lists[chosen]);
        expected[chosen].clear();
        break;
      case 1:
        pool.erase_if(lists[chosen], is_erased);
        std::erase_if(expected[chosen], is_erased);
        break;
      default: pool.push_back(lists[chosen], item); expected[chosen].push_back(item);
    }
    for (std::size_t list = 0; list < kLists; ++list) {
      std::vector<int> held;
      pool.for_each(lists[list], [&](int each) { held.push_back(each); });
      ASSERT_EQ(held, expected[list]);
      longest = std::max(longest, held.size());
    }
  }
  EXPECT_GT(longest, 3 * kCacheLineBytes / sizeof(int));
}

TEST(FreeSlots, HandsOutTheLowestFreeNumber) {
  Random random(3);
  FreeSlots slots;
  std::vector<std::uint32_t> taken;
  std::set<std::uint32_t> given_back;
  std::uint32_t unused = 0;
  for (int round = 0; round < 40; ++round) {
    for (std::uint64_t count = random.below(3000); count > 0; --count) {
      taken.push_back(given_back.empty() ? unused++
                                         : given_back.extract(given_back.begin()).value());
      ASSERT_EQ(slots.take(), taken.back());
    }
    // At times only a few, far apart.
    for (auto count = random.below(round % 2 == 0 ? 4 : taken.size() / 4 + 1); count > 0; --count) {
      std::swap(taken[random.below(taken.size())], taken.back());
      slots.give_back(taken.back());
      given_back.insert(taken.back());
      taken.pop_back();
    }
    ASSERT_EQ(slots.taken(), taken.size());
  }
  EXPECT_GT(unused, 2 * 64 * 64);  // so that whole groups of words were passed over
}

TEST(Ring, HoldsWhatADequeWouldAsItWrapsAndGrows) {
  Random random(4);
  Ring<int> ring;
  std::deque<int> expected;
  for (int item = 0; item < 1000; ++item) {
    if (!expected.empty() && random.below(9) < 4) {
      ASSERT_EQ(ring.front(), expected.front());
      ring.pop_front();
      expected.pop_front();
    } else {
      ring.push_back(item);
      expected.push_back(item);
      ASSERT_EQ(ring.back(), item);
    }
    ASSERT_EQ(ring.size(), expected.size());
    for (std::size_t at = 0; at < expected.size(); ++at) ASSERT_EQ(ring[at], expected[at]);
  }
}

TEST(PlaceTree, FindsWhatASearchRoundTheEndWould) {
  Random random(5);
  PlaceTree tree;
  std::vector<std::uint64_t> numbers;
  for (int round = 0; round < 3000; ++round) {
    if (numbers.size() > 1 && random.below(100) < 48) {
      const std::size_t index = random.below(numbers.size());
      tree.remove(index);
      numbers[index] = numbers.back();
      numbers.pop_back();
    } else {
      numbers.push_back(random.below(4) == 0 ? random.below(4) : 0);
      tree.push_back(numbers.back());
    }
    const std::uint64_t highest = *std::ranges::max_element(numbers);
    ASSERT_EQ(tree.highest(), highest);
    const std::size_t from = random.below(numbers.size());
    std::size_t expected = from;
    while (numbers[expected] != highest) expected = (expected + 1) % numbers.size();
    ASSERT_EQ(tree.next_highest(from), expected);
  }
}

}  // namespace
}  // namespace ranktape::sim
