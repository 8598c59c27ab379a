// The cuts of `ranktape replay`.
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "replay/cut/excerpt.hpp"
#include "replay/shrink/test_planted_job.hpp"
#include "sim/random.hpp"
#include "traces/reader.hpp"

namespace ranktape::testing {
namespace {

using ::testing::ElementsAre;

Trace after(Trace trace, const Cuts& cuts) {
  cut_trace(trace, cuts);
  return trace;
}

Cuts draw_cuts(Random& random, std::int32_t ranks) {
  Cuts cuts;
  for (std::int32_t rank = 0; rank < ranks; ++rank) {
    if (random.below(2) == 0) cuts.ranks.push_back(rank);
  }
  if (random.below(2) == 0) cuts.until = 1 + random.below(12);
  if (random.below(2) == 0) cuts.bytes_max = 1 + random.below(5000);
  return cuts;
}

// Groups that overlap, roots and messages, in a random order that all ranks share.
Trace draw_healthy_job(Random& random, Backend backend) {
  TestJob job(6, backend);
  const std::vector<Ranks> groups{job.all, {0, 1, 2}, {2, 3, 5}, {1, 4}};
  std::uint32_t joined = 1;
  for (int step = 0; step < 40; ++step) {
    if (joined < groups.size() && random.below(4) == 0) {
      ++joined;
      for (const std::int32_t rank : groups[joined - 1]) job.join(rank, joined, groups[joined - 1]);
    }
    const auto group = static_cast<std::uint32_t>(1 + random.below(joined));
    const Ranks& members = groups[group - 1];
    const auto one = static_cast<std::int32_t>(random.below(members.size()));
    const auto other = static_cast<std::int32_t>((one + 1) % members.size());
    const auto function = random.among({Function::all_reduce, Function::broadcast, Function::reduce,
                                        Function::all_gather, Function::send});
    Op op{function, {1 + static_cast<std::int64_t>(random.below(900))}, 10, group};
    if (function == Function::send) {
      op.peer = other;
      job.finish({members[one]}, op);
      job.finish({members[other]}, {Function::recv, op.shape, 11, group, one});
    } else {
      if (has_root(function)) op.peer = one;
      job.finish(members, op);
    }
  }
  job.exit(job.all);
  return std::move(job.trace);
}

TEST(Cuts, AHealthyJobStaysHealthy) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Trace whole =
        seed % 3 == 0 ? PlantedJob::build({6, 8})
                      : draw_healthy_job(random, seed % 3 == 1 ? Backend::nccl : Backend::gloo);
    const Report report = check_trace(after(whole, draw_cuts(random, 6)));
    expect_no_finding(report, report.calls > 0 ? Verdict::clean : Verdict::inconclusive);
  }
}

TEST(Cuts, AFaultyJobShowsItsOwnFindingOrNone) {
  std::size_t shown = 0;
  for (std::uint64_t seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Trace whole =
        PlantedJob::build({6, 6, kFaultKinds[seed % kFaultKinds.size()].fault, 4, 2});
    Report report = check_trace(after(whole, draw_cuts(random, 6)));
    hold_against_whole(report, whole, false);
    for (const Finding& finding : report.findings) {
      EXPECT_EQ(finding.message, check_trace(whole).findings.at(0).message);
    }
    shown += report.findings.size();
  }
  EXPECT_GT(shown, 30U);
}

TEST(Cuts, UntilCountsAsReportsDo) {
  const Trace whole = PlantedJob::build({4, 10, Fault::count, 1, 5});
  EXPECT_THAT(check_trace(whole).findings.at(0).context, ::testing::HasSubstr("#11"));
  expect_no_finding(check_trace(after(whole, {.until = 10})), Verdict::clean);
  expect_error(check_trace(after(whole, {.until = 11})), "collective-mismatch", {1});
}

TEST(Cuts, UntilDoesNotMakeAFailedRankLookFinished) {
  TestJob job(2);
  job.join(0, 2, {0, 1});
  job.join(1, 2, {0, 1});
  job.issue(0, {.group = 2});
  for (int step = 0; step < 5; ++step) job.finish(job.all, {});
  job.raise(1, "out of memory");
  expect_error(check_trace(after(job.trace, {.until = 2})), "rank-exception", {1});
}

TEST(Cuts, ALostMajorityBlamesNoInnocentRank) {
  TestJob job(8);
  job.enter({0, 1}, {.shape = {5}});
  job.enter({2, 3, 4, 5, 6, 7}, {});
  Report report = check_trace(after(job.trace, {.ranks = {0, 1, 6}}));
  expect_error(report, "collective-mismatch", {2});
  hold_against_whole(report, job.trace, false);
  expect_error(report, "collective-mismatch", {0, 1});
}

TEST(Cuts, AnEchoOfARankThatWasLeftOutIsNoFinding) {
  TestJob job(3);
  job.raise(2, "out of memory");
  job.enter({0, 1}, {});
  job.exit({0}, {1});
  job.enter({1}, {});
  Report report = check_trace(after(job.trace, {.ranks = {0, 1}}));
  ASSERT_EQ(report.verdict, Verdict::faulty);
  hold_against_whole(report, job.trace, false);
  expect_no_finding(report, Verdict::inconclusive);
  EXPECT_THAT(report.unknowns, has_line("the cut may be its cause"));
}

TEST(Cuts, AWrongResultIsNotPutDownToTheCut) {
  Report report{.findings = {{.code = "wrong-result"}}};
  hold_against_whole(report, PlantedJob::build({4, 3}), false);
  EXPECT_EQ(report.verdict, Verdict::faulty);
  EXPECT_THAT(report.findings.at(0).notes, has_line("the cut trace's rank numbers"));
}

TEST(Cuts, SmallerBuffersFitAndStillDisagree) {
  const Trace cut = after(PlantedJob::build({4, 3, Fault::count, 1}), {.bytes_max = 64});
  expect_error(check_trace(cut), "collective-mismatch", {1});
  std::vector<std::uint64_t> counts;
  for (const Event& event : cut.tapes[0].events) {
    if (event.as<Call>() && counts.size() < 5) counts.push_back(event.as<Call>()->signature.count);
  }
  EXPECT_THAT(counts, ElementsAre(16, 16, 16, 16, 4));  // the last gathers from 4 ranks
}

TEST(Cuts, ChangesAreTold) {
  Trace trace = PlantedJob::build({6, 4});
  EXPECT_TRUE(cut_trace(trace, {{0, 1, 2, 3, 4, 5}, 100, 1 << 20}).empty());
  EXPECT_THAT(cut_trace(trace, {{1, 2}, 2}),
              ElementsAre("stopped after collective or message #2, which leaves 42 of 120 calls",
                          "only ranks 1-2 of 6 ran; rank 1 is now rank 0 and 2 is 1",
                          "left out 4 messages to or from other ranks",
                          "the first rank of its group became the root of 2 calls"));
  EXPECT_THROW(cut_trace(trace, {{2}}), InputError);
}

}  // namespace
}  // namespace ranktape::testing
