#include "sim/short_list.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "sim/random.hpp"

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

}  // namespace
}  // namespace ranktape::sim
