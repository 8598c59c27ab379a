// Calls that disagree, and ranks that wait for each other.
#include "check/test_job.hpp"
#include "check/test_matchers.hpp"

namespace ranktape::testing {
namespace {

using ::testing::HasSubstr;

const Op kGradients{.line = 21, .via = "_engine_run_backward"};
const Op kBarrier{.function = Function::barrier, .line = 40};

class Calls : public ::testing::TestWithParam<Backend> {};
INSTANTIATE_TEST_SUITE_P(Backends, Calls, ::testing::Values(Backend::nccl, Backend::gloo));

TEST_P(Calls, DifferentLinesAndFlatViewsAreNoFault) {
  TestJob job(2, GetParam());
  job.finish({0}, {.shape = {2, 3}, .line = 10});
  job.finish({1}, {.shape = {6}, .line = 12});
  job.finish({0}, {.function = Function::send, .shape = {2, 3, 4}, .peer = 1});
  job.finish({1}, {.function = Function::recv, .shape = {6, 4}, .peer = 0});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
  EXPECT_EQ(job.check().calls, 4U);
}

TEST_P(Calls, EachKindOfDisagreementBlamesTheOddRank) {
  const Op usual{.shape = {2, 3}, .strides = {3, 1}};
  const auto changed = [&](auto member, auto value) {
    Op odd = usual;
    odd.*member = value;
    return odd;
  };
  for (const Op& odd :
       {changed(&Op::function, Function::all_gather),
        changed(&Op::shape, std::vector<std::int64_t>{2, 4}),
        changed(&Op::shape, std::vector<std::int64_t>{3, 2}),
        changed(&Op::strides, std::vector<std::int64_t>{1, 2}), changed(&Op::type, DataType::int32),
        changed(&Op::reduction, Reduction::max)}) {
    for (const std::int32_t culprit : {0, 1, 2}) {
      TestJob job(3, GetParam());
      job.finish(job.all, usual);
      for (const std::int32_t rank : job.all) job.finish({rank}, rank == culprit ? odd : usual);
      job.finish({0}, kBarrier);  // an echo
      job.finish({1, 2}, usual);
      job.exit(job.all);
      EXPECT_THAT(expect_error(job.check(), "collective-mismatch", {culprit}).context,
                  HasSubstr("#2"));
    }
  }
}

TEST_P(Calls, ATieOrAnOpenVoteNamesNobody) {
  TestJob job(4, GetParam());
  job.enter({0}, {.shape = {5}});
  job.enter({1, 2}, {});
  EXPECT_FALSE(expect_error(job.check(), "collective-mismatch", {}).is_settled);
  job.enter({3}, {.shape = {5}});
  EXPECT_TRUE(expect_error(job.check(), "collective-mismatch", {}).is_settled);
}

TEST_P(Calls, ABarrierDoesNotPairWithAScalarAllReduce) {
  TestJob job(3, GetParam());
  job.finish({0}, kBarrier);
  job.finish({1, 2}, {.shape = {1}});
  job.exit(job.all);
  EXPECT_EQ(expect_error(job.check(), "collective-mismatch", {0}).message,
            "rank 0 entered barrier while ranks 1-2 entered all_reduce");
}

TEST_P(Calls, RanksOfASubgroupAreReportedGlobally) {
  TestJob job(5, GetParam());
  for (const std::int32_t rank : {1, 3, 4}) job.join(rank, 2, {1, 3, 4});
  job.enter({1, 4}, {.function = Function::broadcast, .group = 2, .peer = 0});
  job.enter({3}, {.function = Function::broadcast, .group = 2, .peer = 2});
  job.enter({0, 2}, kBarrier);
  const Finding finding = expect_error(job.check(), "collective-mismatch", {3});
  EXPECT_EQ(finding.facts.at(1).sentence, "rank 3: broadcast of 4 float32 from rank 4");
}

TEST_P(Calls, MessagesWithSwappedShapesOrTypes) {
  for (const Op& receive :
       {Op{.function = Function::recv, .shape = {3, 2}, .peer = 0},
        Op{.function = Function::recv, .shape = {5}, .peer = 0},
        Op{.function = Function::recv, .shape = {2, 3}, .peer = 0, .type = DataType::int32}}) {
    TestJob job(2, GetParam());
    job.finish({0}, {.function = Function::send, .shape = {2, 3}, .peer = 1});
    job.finish({1}, receive);
    job.exit(job.all);
    expect_error(job.check(), "message-mismatch", {});
  }
}

TEST_P(Calls, SplitSizesMustMirrorEachOther) {
  for (const std::int64_t expected : {3, 4}) {
    TestJob job(2, GetParam());
    job.finish({0},
               {.function = Function::all_to_all, .send_counts = {1, 3}, .receive_counts = {1, 2}});
    job.finish(
        {1},
        {.function = Function::all_to_all, .send_counts = {2, 5}, .receive_counts = {expected, 5}});
    job.exit(job.all);
    EXPECT_EQ(job.check().verdict, expected == 3 ? Verdict::clean : Verdict::faulty);
  }
}

TEST(NcclCalls, M5_ALoneEmptyCollectiveIsHarmlessOnNccl) {
  TestJob job(2);
  job.finish({0}, {.shape = {0}});
  job.finish(job.all, {});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

TEST_P(Calls, ValidationIsFoundEvenWhenItsBroadcastPairsSilently) {
  TestJob job(3, GetParam());
  job.forward({0}, false);
  job.finish({0},
             {.function = Function::broadcast, .line = 50, .peer = 0, .via = "DDP._sync_buffers"});
  job.forward(job.all);
  job.finish(job.all,
             {.function = Function::broadcast, .line = 20, .peer = 0, .via = "DDP._sync_buffers"});
  job.enter({1, 2}, kGradients);
  const Finding finding = expect_error(job.check(), "collective-mismatch", {0});
  EXPECT_THAT(finding.notes, has_line("out of step from collective #1"));
  EXPECT_EQ(finding.help.at(0).line, 50U);
  EXPECT_EQ(finding.help.at(0).after, "  out = net.module(x)");
}

TEST_P(Calls, ASkippedStepIsTracedBackToItsForwardPass) {
  TestJob job(3, GetParam());
  for (int step = 1; step <= 4; ++step) {
    job.forward(job.all);
    job.finish(step == 2 ? Ranks{0, 2} : job.all, kGradients);
  }
  job.enter(job.all, kBarrier);
  EXPECT_THAT(expect_error(job.check(), "collective-mismatch", {1}).notes,
              has_line("rank 1 went on from forward pass #2 without reducing its gradients"));
}

TEST_P(Calls, OppositeGroupOrdersDeadlockAndTheMinorityIsBlamed) {
  TestJob job(4, GetParam());
  for (const std::int32_t rank : job.all) job.join(rank, 2, job.all);
  job.enter({0, 1, 3}, {});
  job.enter({2}, {.group = 2});
  EXPECT_FALSE(expect_error(job.check(), "deadlock", {2}).schedule);
}

TEST_P(Calls, ThePeerOfARankThatSkipsASmallGroupIsNotBlamed) {
  TestJob job(4, GetParam());
  for (const std::int32_t rank : {0, 1}) job.join(rank, 2, {0, 1});
  job.enter({1}, {.group = 2});
  job.enter({0, 2, 3}, {});
  expect_error(job.check(), "deadlock", {});
}

TEST(NcclCalls, M15_ADeadlockThatTheRunEscapedIsPossibleAndItsScheduleRepeatsIt) {
  TestJob job(2);
  for (const std::int32_t first : {0, 1}) {  // M17: connect both directions first
    job.finish({first}, {.function = Function::send, .peer = 1 - first});
    job.finish({1 - first}, {.function = Function::recv, .peer = first});
  }
  for (const std::int32_t rank : job.all) {
    job.finish({rank}, {.function = Function::send, .peer = 1 - rank});
    job.finish({rank}, {.function = Function::recv, .peer = 1 - rank});
  }
  job.exit(job.all);
  const auto schedule =
      parse_schedule(expect_error(job.check(), "deadlock", {}).schedule.value_or(""));
  ASSERT_TRUE(schedule);
  expect_error(job.check({.schedule = schedule.value_or(Schedule{})}), "deadlock", {});
  expect_no_finding(job.check({.schedule = Schedule{.rules = {.send_buffer_bytes = 16}}}),
                    Verdict::clean);
}

TEST_P(Calls, GroupsOfOneNameNeedTheSameMembers) {
  TestJob job(4, GetParam());
  for (const std::int32_t rank : job.all) job.join(rank, 2, rank < 2 ? Ranks{0, 1} : Ranks{2, 3});
  expect_error(job.check(), "group-mismatch", {});
}

TEST_P(Calls, ADefaultGroupMadeAgainWithOtherRanksIsAnotherGroup) {
  TestJob job(2, GetParam());
  const auto again = job.trace.catalog.intern(ProcessGroup{"0", "default_pg", "", {0, 1}, true});
  for (const std::int32_t rank : job.all) {
    job.add(rank, Identity{1 - rank, 2});
    job.add(rank, GroupJoin{2, again});
    job.add(rank, CommCreate{2, GetParam(), 77, 2, 1 - rank});
  }
  job.finish({0}, {.function = Function::all_to_all,
                   .group = 2,
                   .send_counts = {1, 2},
                   .receive_counts = {2, 2}});
  job.finish({1}, {.function = Function::all_to_all,
                   .group = 2,
                   .send_counts = {1, 2},
                   .receive_counts = {1, 1}});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::clean);
}

TEST(NcclCalls, M9_AGatherThatMeetsASendIsNotCalledADeadlock) {
  TestJob job(2);
  job.add(0, Call{1, 1, {Function::gather, DataType::float32, Reduction::unknown, 0, 0, 4}});
  job.add(1, Call{1, 1, {Function::send, DataType::float32, Reduction::unknown, 0, 0, 4}});
  for (const std::int32_t rank : job.all) job.add(rank, Synchronize{Target::stream, 1});
  job.exit(job.all);
  expect_no_finding(job.check(), Verdict::inconclusive);
}

TEST(NcclCalls, ARefusedCallTakesNoPlace) {
  TestJob job(2);
  job.add(0,
          Call{1, 1, {Function::all_reduce, DataType::float8_e4m3, Reduction::sum, kNoPeer, 0, 4}});
  job.add(0, Return{Result::invalid_argument});
  job.finish(job.all, {});
  job.exit(job.all);
  const Report report = job.check();
  EXPECT_EQ(report.verdict, Verdict::clean);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].code, "invalid-call");
}

}  // namespace
}  // namespace ranktape::testing
