#include "check/status.hpp"

#include "check/test_job.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

TEST(Status, CountsWhatAllMembersHaveEntered) {
  TestJob job(3);
  for (int second = 0; second < 30; ++second) {
    job.finish(job.all, {});
    job.finish(job.all, {});
    job.pass_seconds(1);
  }
  job.enter({0, 2}, {.function = Function::barrier, .line = 61});
  const Status status = status_of(job.trace, job.now_us());
  EXPECT_EQ(status.headline, "3 of 3 ranks recorded");
  ASSERT_EQ(status.groups.size(), 1U);
  EXPECT_EQ(status.groups[0].collectives, 60U);
  EXPECT_NEAR(status.groups[0].rate, 2, 0.25);
  EXPECT_FALSE(status.groups[0].is_held_up());

  const Status later = status_of(job.trace, job.now_us() + 45 * kSecondUs);
  EXPECT_TRUE(later.groups[0].is_held_up());
  EXPECT_THAT(render_groups(later.groups, 24),
              ContainsRegex("default +0-2 +60 +0.0 +0, 2 for 1 .45 s. +barrier train.py:61\n"));
}

TEST(Status, AJobThatIsOverWaitsNoLonger) {
  TestJob job(2);
  job.enter({0}, {});
  job.pass_seconds(7);
  job.exit(job.all);
  const Status status = status_of(job.trace, job.now_us() + 1000 * kSecondUs);
  EXPECT_EQ(status.headline, "2 of 2 ranks recorded, all ended");
  EXPECT_THAT(render_groups(status.groups, 24), HasSubstr("0 for 1 (7 s)"));
}

TEST(Status, HundredsOfGroupsFitAScreenWithTheWaitingOnesFirst) {
  TestJob job(600);
  for (std::int32_t rank = 0; rank < 600; rank += 2) {
    const Ranks pair{rank, rank + 1};
    for (const std::int32_t member : pair) job.join(member, 2, pair);
    job.finish(pair, {.group = 2});
  }
  job.enter({598}, {.group = 2});
  job.pass_seconds(3);
  job.enter({401}, {.function = Function::recv, .group = 2, .peer = 0});
  const Status status = status_of(job.trace, job.now_us() + 2 * kSecondUs);
  ASSERT_EQ(status.groups.size(), 301U);
  EXPECT_EQ(status.groups[0].wait, "598 for 599");
  EXPECT_EQ(status.groups[1].wait, "401 for 400");
  const std::string text = render_groups(status.groups, 22);
  EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), 22);
  EXPECT_THAT(text, HasSubstr("and 281 more groups, 0 waiting"));
}

TEST(Status, NamesFromATapeStayText) {
  const std::vector<GroupStatus> groups{{.name = "\x1b[2J", .latest = "a\nb"}};
  EXPECT_THAT(render_groups(groups, 24), ContainsRegex(R"(\\x1b\[2J.*a\\x0ab)"));
}

}  // namespace
}  // namespace ranktape::testing
