// The scenarios are in testing/nccl_scenarios.cpp.
#include <csignal>

#include "runtime/record/testing/job.hpp"

namespace ranktape::job {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kReturn = "return success";
constexpr const char* kInProgress = "return in_progress";
constexpr const char* kCreate = "create c1 rank 1 of 4 device 0";
constexpr const char* kLegacy = "stream s1 legacy device 0";
constexpr const char* kFirstStream = "stream s1 non_blocking device 0";

Recording run_scenario(const std::string& name, const std::string& settings = "") {
  return record_unchanged("./nccl_scenarios " + name, settings);
}

// For the scenarios that print how many CUDA events the recorder has used.
Recording run_counting(const std::string& name) {
  Recording run = record("./nccl_scenarios " + name);
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.errors, "");
  return run;
}

// clang-format off
TEST(NcclHooks, EveryCollectiveAndItsConfigFormIsOneCall) {
  const Lines collectives{
      "all_reduce 1 float32 max c1 s1",
      "broadcast 2 float16 peer 3 c1 s1",
      "reduce 3 float64 avg peer 2 c1 s1",
      "all_gather 4 uint8 c1 s1",
      "reduce_scatter 5 int32 prod c1 s1",
      "all_to_all 6 bfloat16 c1 s1",
      "gather 7 int64 peer 1 c1 s1",
      "scatter 8 int64 peer 0 c1 s1"};
  Lines expected{kCreate, kReturn, kFirstStream};
  expected.insert(expected.end(), collectives.begin(), collectives.end());
  expected.insert(expected.end(), collectives.begin(), collectives.end());
  expected.insert(expected.end(), {
      "broadcast 9 float32 peer 2 c1 s1",
      "send 10 float32 peer 0 c1 s1",
      "recv 11 float32 peer 3 c1 s1"});
  const Recording run = run_scenario("collectives");
  EXPECT_EQ(run.lines(), expected);
  EXPECT_THAT(run.completed(), ElementsAre(1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 10, 11));
  for (const Call& call : run.all<Call>()) {
    const Signature& signature = call.signature;
    EXPECT_EQ(call.send_address, signature.function == Function::recv ? 0U : 0xd000U);
    const std::uint64_t output = signature.count == 9 ? 0xd000 : 0xa000;
    EXPECT_EQ(call.receive_address, signature.function == Function::send ? 0U : output);
  }
}

TEST(NcclHooks, C5CreationsAreKnownByIdAndGpu) {
  const Recording run = run_scenario("creations");
  EXPECT_EQ(run.lines(), (Lines{
      kCreate, kReturn,
      "create c2 rank 2 of 4 device 0", kReturn,
      "create c3 rank 3 of 4 device 0", kReturn,
      "group", "create c4 rank 0 of 2 device 1", "create c5 rank 1 of 2 device 0", "end", kReturn,
      "stream s1 legacy device 1", "all_gather 1 int8 c4 s1",
      "stream s2 legacy device 0", "all_gather 2 int8 c5 s2"}));
  EXPECT_THAT(run.completed(), ElementsAre(1, 2));
  const auto made = run.all<CommCreate>();
  EXPECT_EQ(made.at(0).key, made.at(1).key);
  EXPECT_NE(made.at(0).key, made.at(2).key);
  EXPECT_EQ(made.at(3).key, made.at(4).key);
  EXPECT_NE(made.at(3).key, run_scenario("creations").all<CommCreate>().at(3).key);
  EXPECT_EQ(made.at(0).gpu, made.at(4).gpu);
  EXPECT_NE(made.at(3).gpu, made.at(4).gpu);
  EXPECT_THAT(run.caller(made.at(1).stack).source, HasSubstr("ncclCommInitRankScalable("));
}

TEST(NcclHooks, AReusedHandleStandsForItsNewObject) {
  const Recording run = run_scenario("reused_handles");
  EXPECT_THAT(run.printed(), ElementsAre(1, 1));
  EXPECT_EQ(run.lines(), (Lines{
      kCreate, kReturn, kFirstStream, "all_gather 1 int8 c1 s1", "all_gather 2 int8 c1 s1",
      "destroy s1", "stream s2 non_blocking device 0", "all_gather 3 int8 c1 s2",
      "create c2 rank 1 of 4 device 0", kReturn, "all_gather 4 int8 c2 s2"}));
}

TEST(NcclHooks, C2C3ChildrenAreBoundOnceTheyExist) {
  EXPECT_EQ(run_scenario("children").lines(), (Lines{
      kCreate, kReturn,
      "split c0 from c1 color -1 key 0", kReturn,
      "split c2 from c1 color 5 key 1", kReturn, "bound c2 rank 1 of 2",
      "group", "split c3 from c1 color 6 key 0", "end", kReturn, "bound c3 rank 0 of 2",
      kLegacy, "all_gather 1 int8 c3 s1",
      "shrink c4 from c1 without 3", kReturn, "bound c4 rank 0 of 3",
      "revoke c1", kReturn, "finalize c4", kReturn, "destroy c4", kReturn}));
}

TEST(NcclHooks, C2AHandleThatIsWrittenLaterIsBoundBeforeItsFirstCall) {
  EXPECT_EQ(run_scenario("late_children").lines(), (Lines{
      "create c1 rank 1 of 4 device 0 non-blocking", kInProgress,
      "split c2 from c1 color 5 key 1 non-blocking", kInProgress,
      "split c3 from c1 color 6 key 0 non-blocking", kInProgress,
      "bound c3 rank 0 of 2", kLegacy, "all_gather 1 int8 c3 s1",
      "bound c2 rank 1 of 2", "all_gather 2 int8 c2 s1"}));
}

TEST(NcclHooks, C7CapturedWorkIsWrittenAtItsLaunchUnlessItWasEdited) {
  const Recording run = run_counting("capture");
  EXPECT_EQ(run.lines(), (Lines{
      kCreate, kReturn, kFirstStream, "record e1 s1",
      "all_gather 3 int8 c1 s1",
      "graph s1", "kernel s1", "copy 4 pinned to device s1 async",
      "group", "graph s1", "all_gather 1 int8 c1 s1", "end",
      "group", "graph s1", "all_gather 2 int8 c1 s1", "end",
      "record e2 s1", "stream s2 non_blocking device 0", "wait s2 e2", "record e3 s1",
      "unmodelled: a CUDA graph that was built or edited by hand, and may hold NCCL calls",
      "graph s1"}));
  EXPECT_THAT(run.printed(), ElementsAre(2));  // the job's own records
  EXPECT_THAT(run.completed(), ElementsAre(1, 2, 3));
}

TEST(NcclHooks, I7WhatCannotBeExpressedIsNamedOnce) {
  EXPECT_EQ(run_scenario("unmodelled").lines(), (Lines{
      kCreate, kReturn,
      "unmodelled: ncclCommGrow",
      "unmodelled: a call on a communicator whose creation was not seen",
      "unmodelled: ncclPutSignal", "unmodelled: ncclSignal", "unmodelled: ncclWaitSignal",
      "unmodelled: ncclDevCommCreate"}));
}
// clang-format on

TEST(NcclHooks, M12APreMulSumHandleCountsWhileItLives) {
  const auto calls = run_scenario("pre_mul_sum").all<Call>();
  EXPECT_EQ(calls.at(0).signature.reduction, Reduction::pre_mul_sum);
  EXPECT_EQ(calls.at(1).signature.reduction, Reduction::invalid);
}

TEST(NcclHooks, O2O3SettingsThatLetRanksShareAGpu) {
  const auto gpu = [](const std::string& settings) {
    return run_scenario("pre_mul_sum", settings).all<CommCreate>().at(0).gpu;
  };
  EXPECT_NE(gpu(""), 0U);
  EXPECT_EQ(gpu(""), gpu(""));
  EXPECT_NE(gpu("NCCL_HOSTID=a"), gpu("NCCL_HOSTID=b"));
  EXPECT_EQ(gpu("NCCL_MULTI_RANK_GPU_ENABLE=1"), 0U);
}

TEST(NcclHooks, C5WithAFixedIdASecondCommunicatorIsAGap) {
  const std::string settings = "NCCL_COMM_ID=127.0.0.1:1";  // the mock opens no socket
  const Recording run = run_scenario("creations", settings);
  EXPECT_EQ(run.lines(), (Lines{kCreate, kReturn}));
  EXPECT_THAT(run.trace.tapes.at(0).loss, HasSubstr("NCCL_COMM_ID"));
  const Recording single = run_scenario("one_communicator_on_two_devices", settings);
  EXPECT_EQ(single.all<CommCreate>().size(), 2U);
  EXPECT_THAT(single.trace.tapes.at(0).loss, IsEmpty());
}

TEST(NcclHooks, I4WithoutASharedRuntimeTheTapeSaysWhatItLacks) {
  EXPECT_EQ(record_unchanged("./without_runtime").lines(),
            (Lines{"create c1 rank 1 of 2 device -1", kReturn, "stream s1 legacy device 3",
                   "send 5 int8 peer 0 c1 s1",
                   ("unmodelled: CUDA calls, as the program has no shared CUDA runtime "
                    "(link it with `nvcc -cudart shared`)")}));
}

TEST(Completion, C1WorkInProgressIsMarkedOnlyOnceItIsInItsStream) {
  const Recording run = run_counting("non_blocking");
  EXPECT_THAT(run.printed(), ElementsAre(7, 7, 0, 0, 1, 2));
  EXPECT_THAT(run.completed(), ElementsAre(1, 2));
  EXPECT_EQ(run.all<Return>().size(), 1U);  // the creation's
}

TEST(Completion, G2G7OnlyAGroupThatLaunchesIsMarkedOnceForEachStream) {
  const Recording run = run_counting("grouped_completion");
  EXPECT_THAT(run.printed(), ElementsAre(0, 2));
  EXPECT_THAT(run.completed(), ElementsAre(1, 2, 3, 7));
  EXPECT_FALSE(run.all<GroupEnd>().back().launches);
}

TEST(Completion, I10ItIsWrittenInTheBackgroundAndOutlivesAKill) {
  const Recording run = record("./nccl_scenarios killed");
  EXPECT_EQ(run.status, 128 + SIGKILL);
  EXPECT_EQ(run.all<Call>().size(), 2U);
  EXPECT_THAT(run.completed(), ElementsAre(1));
}

TEST(Completion, C4AbortedWorkIsNotComplete) {
  EXPECT_THAT(run_scenario("aborted").completed(), ElementsAre(1, 3));
}

TEST(Completion, EventsAreUsedAgain) {
  const Recording run = run_counting("event_pool");
  EXPECT_THAT(run.printed(), ElementsAre(1));
  EXPECT_THAT(run.completed(), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Completion, NoEventIsTouchedAfterADeviceReset) {
  EXPECT_THAT(run_scenario("reset").completed(), ElementsAre(1, 3));
}

TEST(Completion, I11AForkedChildLeavesItsParentsWorkAlone) {
  const Recording run = run_scenario("forks_with_work_pending");
  EXPECT_EQ(run.trace.tapes.size(), 1U);
  EXPECT_THAT(run.completed(), ElementsAre(1));
  EXPECT_NE(run.trace.tapes.at(0).events.back().as<Exit>(), nullptr);
}

}  // namespace
}  // namespace ranktape::job
