// What the checker must make of generated jobs.
#include <algorithm>
#include <map>
#include <set>

#include "check/words.hpp"
#include "properties/suite.hpp"

namespace ranktape::jobs {
namespace {

Grade assert_check_is_right(const Scenario& scenario) {
  const Generated made = generate(scenario);
  return assert_is_right(check_trace(made.trace), made.truths, !scenario.damage.empty());
}

TEST(Detection, ACorrectJobIsClean) {
  EXPECT_TRUE(rc::check([] {
    const Report report = check_trace(generate(*scenarios({.ranks_max = 256})).trace);
    assert_is_right(report, {});
    RC_ASSERT(report.verdict == Verdict::clean);
  }));
}

TEST(Detection, TheLargestJobsToo) {
  Scenario scenario{{.data = 128, .tensor = 8, .pipeline = 4, .steps = 1}};
  ASSERT_EQ(scenario.job.ranks(), 4096);
  scenario.faults = {{FaultKind::rank_stalled, 1}};
  const Generated made = generate(scenario);
  EXPECT_EQ(grade(check_trace(made.trace), made.truths, false).marks, std::vector{Mark::blamed});
}

// These can surface between two ranks, or before most of a group has come.
bool may_lack_a_majority(FaultKind kind) {
  return kind == FaultKind::unmatched_call || kind == FaultKind::skipped_call ||
         kind == FaultKind::extra_call || kind == FaultKind::deadlock;
}

class OneFault : public testing::TestWithParam<int> {};

TEST_P(OneFault, IsFoundInItsPlaceAndNoInnocentIsBlamed) {
  const auto kind = static_cast<FaultKind>(GetParam());
  std::map<Mark, int> counts;
  EXPECT_TRUE(rc::check([&] {
    const Grade result = assert_check_is_right(*scenarios({.faults = 1, .kind = kind}));
    RC_PRE(!result.marks.empty());  // RapidCheck gives up if few jobs have a place for it
    ++counts[result.marks.front()];
    RC_ASSERT(result.marks.front() != Mark::unblamed || may_lack_a_majority(kind));
  }));
  EXPECT_LE(counts[Mark::unblamed], counts[Mark::blamed] / 2 + 1);
}

INSTANTIATE_TEST_SUITE_P(Detection, OneFault, testing::Range(0, kFaultKinds), [](const auto& each) {
  std::string name(name_of(static_cast<FaultKind>(each.param)));
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
});

TEST(Detection, OfTwoFaultsAtLeastOneIsFound) {
  EXPECT_TRUE(rc::check([] { assert_check_is_right(*scenarios({.faults = 2})); }));
}

TEST(Detection, DamagedEvidenceGivesTheRightFindingOrNone) {
  for (const int damage : {1, 1, 2, 3}) {
    EXPECT_TRUE(rc::check([&] { assert_check_is_right(any_scenario(64, damage)); }));
  }
}

TEST(Detection, RenumberingTheRanksRenumbersTheFinding) {
  EXPECT_TRUE(rc::check([] {
    Scenario scenario = *scenarios({.faults = 1});
    const auto findings_by_role = [&](std::uint64_t numbering) {
      scenario.job.numbering = numbering;
      const Program program(scenario.job);
      std::set<std::pair<std::string, Ranks>> findings;
      for (Finding& finding : check_trace(generate(scenario).trace).findings) {
        for (std::int32_t& rank : finding.culprits) rank = program.role_of(rank);
        findings.emplace(finding.code, sorted(finding.culprits));
      }
      return findings;
    };
    const std::uint64_t numbering = *seeds();
    RC_ASSERT(findings_by_role(0) == findings_by_role(numbering));
  }));
}

}  // namespace
}  // namespace ranktape::jobs
