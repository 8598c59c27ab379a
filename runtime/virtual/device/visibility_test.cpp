#include "runtime/virtual/device/visibility.hpp"

#include <gmock/gmock.h>

#include <string>

#include "runtime/virtual/device/inventory.hpp"

namespace ranktape::device {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(VisibleDevices, KeepsTheOrderOfTheList) {
  EXPECT_THAT(parse_visible_devices("3,0, 2", 4), ElementsAre(3, 0, 2));
  EXPECT_THAT(parse_visible_devices("63,", 64), ElementsAre(63));
}

TEST(VisibleDevices, EndsAtTheFirstEntryThatNamesNoGpu) {
  EXPECT_THAT(parse_visible_devices("0,2,-1,1", 4), ElementsAre(0, 2));
  EXPECT_THAT(parse_visible_devices("1,4,0", 4), ElementsAre(1));
  EXPECT_THAT(parse_visible_devices("1,,0", 4), ElementsAre(1));
  EXPECT_THAT(parse_visible_devices("none", 4), IsEmpty());
  EXPECT_THAT(parse_visible_devices("", 4), IsEmpty());
}

TEST(VisibleDevices, ADuplicateHidesEveryGpu) {
  EXPECT_THAT(parse_visible_devices("0,1,0", 4), IsEmpty());
}

TEST(VisibleDevices, TakesUuidsAndTheirUniquePrefixes) {
  const std::string whole = uuid_text(2).data();
  const std::string prefix = std::string(uuid_text(1).data()).substr(0, 12);
  EXPECT_THAT(parse_visible_devices(whole + "," + prefix, 4), ElementsAre(2, 1));
  EXPECT_THAT(parse_visible_devices("GPU-", 4), IsEmpty());
  EXPECT_THAT(parse_visible_devices(whole, 2), IsEmpty());
}

}  // namespace
}  // namespace ranktape::device
