// Ranks that fail, leave or stall, and evidence that does not suffice.
#include <csignal>

#include "check/test_job.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

class Absent : public ::testing::TestWithParam<Backend> {
 protected:
  Absent() { job.finish(job.all, {}); }

  TestJob job{3, GetParam()};
};
INSTANTIATE_TEST_SUITE_P(Backends, Absent, ::testing::Values(Backend::nccl, Backend::gloo));

TEST_P(Absent, AnExceptionHidesTheTimeoutsThatFollowIt) {
  job.enter({0, 2}, {.line = 11});
  job.raise(1, "bad batch");
  job.raise(0, "Connection closed by peer", true);
  job.raise(2, "received SIGTERM");
  const Finding finding = expect_error(job.check(), "rank-exception", {1});
  EXPECT_EQ(finding.message, "rank 1 raised RuntimeError: bad batch");
  EXPECT_THAT(finding.notes, has_line("ranks 0, 2 were left waiting"));
}

TEST_P(Absent, TheSameErrorEverywhereIsNoDivergence) {
  for (const std::int32_t rank : job.all) job.raise(rank, "bad shape");
  EXPECT_THAT(expect_error(job.check(), "same-error-on-all-ranks", job.all).notes,
              has_line("no divergence"));
}

TEST_P(Absent, AKilledRankIsToldFromThoseThatItsLauncherEnded) {
  job.enter({0, 1}, {});
  job.add_to_launcher(ProcessGone{job.trace.tapes[2].id});
  job.exit({0, 1}, {.signal = SIGTERM});
  expect_error(job.check(), "rank-killed", {2});
}

TEST_P(Absent, NobodyIsBlamedWhenAllAreKilled) {
  job.enter({0}, {});
  for (const std::int32_t rank : job.all)
    job.add_to_launcher(ProcessGone{job.trace.tapes[rank].id});
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST_P(Absent, TheMinorityIsBlamedForAnExtraOrAMissingCall) {
  TestJob missing(3, GetParam());
  missing.enter({0, 1}, {});
  missing.exit({2});
  expect_error(missing.check(), "unmatched-call", {2});

  job.enter({1}, {});
  job.exit({0, 2});
  expect_error(job.check(), "unmatched-call", {1});
}

TEST_P(Absent, AFailingExitIsBlamedWhateverTheNumbers) {
  job.enter({1}, {});
  job.exit({0}, {.status = 3});
  expect_error(job.check(), "rank-exited", {0});
}

TEST_P(Absent, ASlowRankIsNotHungUntilSomebodyGivesUp) {
  job.enter({0, 2}, {});
  job.pass_seconds(600);
  expect_no_finding(job.check(), Verdict::inconclusive);
  expect_no_finding(job.check({.hang_limit = {{job.now_us(), 601 * kSecondUs}}}),
                    Verdict::inconclusive);
  expect_error(job.check({.hang_limit = {{job.now_us(), 599 * kSecondUs}}}), "rank-stalled", {1});

  job.exit({0}, {.signal = SIGABRT});  // the watchdog
  job.raise(1, "received SIGTERM");
  job.exit({2}, {.signal = SIGTERM});
  EXPECT_EQ(expect_error(job.check(), "rank-stalled", {1}).message,
            "rank 1 had not reached all_reduce after 600 s");
}

TEST_P(Absent, OnlyTheEndOfAChainOfWaitsIsBlamed) {
  job.enter({0}, {.function = Function::recv, .peer = 1});
  job.enter({1}, {.function = Function::recv, .peer = 2});
  job.pass_seconds(60);
  job.raise(0, "timed out", true);
  expect_no_finding(job.check(), Verdict::inconclusive);  // rank 2's tape may be an old copy
  job.exit({1, 2}, {.signal = SIGTERM});
  expect_error(job.check(), "rank-stalled", {2});
}

TEST_P(Absent, ALateRankIsNotBlamedForAnotherRanksLoss) {
  job.enter({0, 1}, {});
  job.pass_seconds(3);
  job.exit({1}, {.signal = SIGTERM});
  job.raise(0, "Connection closed by peer", true);
  job.exit({2}, {.signal = SIGTERM});
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.trace.tapes.erase(job.trace.tapes.begin() + 1);
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST_P(Absent, AnInterruptBlamesNobody) {
  job.enter({0, 1}, {});
  job.pass_seconds(60);
  job.add_to_launcher(JobStop{StopReason::interrupted});
  job.exit(job.all, {.signal = SIGINT});
  const Report report = job.check();
  EXPECT_EQ(report.verdict, Verdict::inconclusive);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].severity, Severity::warning);
  EXPECT_EQ(report.findings[0].culprits, Ranks{});
}

TEST_P(Absent, WaitsThatNoTapeShowsStillMakeADeadlock) {
  for (const std::int32_t rank : job.all) job.join(rank, 2, job.all);
  for (const std::int32_t rank : job.all) job.issue(rank, {.group = rank == 0 ? 1U : 2U});
  job.pass_seconds(60);
  job.raise(1, "timed out", true);
  EXPECT_EQ(job.check().findings.at(0).code, "deadlock");
}

TEST_P(Absent, AnUnusedReceiveIsOnlyAWarning) {
  job.issue(0, {.function = Function::recv, .peer = 1});
  job.exit(job.all);
  const Report report = job.check();
  EXPECT_EQ(report.verdict, Verdict::clean);
  EXPECT_EQ(report.findings.at(0).severity, Severity::warning);
}

TEST_P(Absent, LostEvidenceIsInconclusiveAndBlamesNobody) {
  job.finish(job.all, {});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);

  job.trace.tapes[1].events.resize(5);
  job.trace.tapes[1].loss = "cut";
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.trace.tapes.erase(job.trace.tapes.begin() + 1);
  expect_no_finding(job.check(), Verdict::inconclusive);
  EXPECT_THAT(job.check().unknowns, has_line("rank 1 left no tape"));
}

TEST_P(Absent, ACallThatCannotBeModelledIsInconclusive) {
  job.add(0, Unmodelled{"ncclPutSignal"});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST(Evidence, AnEmptyTraceIsNeverClean) {
  expect_no_finding(check_trace({}), Verdict::inconclusive);
  TestJob idle(2);
  idle.exit(idle.all);
  expect_no_finding(idle.check(), Verdict::inconclusive);
}

TEST(Restart, ARankThatTookTheEarlierAttemptsIdIsNamed) {
  TestJob job(2);
  job.trace.tapes.pop_back();
  for (const std::int32_t rank : job.all) {
    Tape again = job.trace.tapes[rank];
    again.id += 2;
    again.process.restart = 1;
    again.events.pop_back();  // the creation's Return
    if (rank == 0) ++std::get<CommCreate>(again.events.back().body).key;
    job.trace.tapes.push_back(std::move(again));
  }
  job.finish(job.all, {});
  job.exit(job.all);
  job.pass_seconds(60);
  const Report report = job.check({.hang_limit = {{job.now_us(), kSecondUs}}});
  const Finding finding = expect_error(report, "deadlock", {});
  EXPECT_THAT(finding.notes, has_line("rank 1 joined with the NCCL id of an earlier job"));
}

}  // namespace
}  // namespace ranktape::testing
