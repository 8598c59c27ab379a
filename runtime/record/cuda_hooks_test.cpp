// The scenarios are in testing/cuda_scenarios.cpp.
#include "runtime/record/testing/job.hpp"

namespace ranktape::job {
namespace {

using testing::ElementsAre;

constexpr const char* kReturn = "return success";
constexpr const char* kFirstStream = "stream s1 non_blocking device 0";

Recording run_scenario(const std::string& name) {
  return record_unchanged("./cuda_scenarios " + name);
}

// clang-format off
TEST(CudaHooks, AStreamIsNumberedAtItsFirstUseAndItsHandleMayComeBack) {
  EXPECT_EQ(run_scenario("stream_handles").lines(), (Lines{
      "stream s1 blocking device 1", "kernel s1", "destroy s1",
      "stream s2 non_blocking device 0", "kernel s2",
      "stream s3 blocking device 0", "kernel s3"}));
}

TEST(CudaHooks, S2DefaultStreamsDependOnEntryPointThreadAndDevice) {
  EXPECT_EQ(run_scenario("default_streams").lines(), (Lines{
      "stream s1 legacy device 0",
      "synchronize stream 1", kReturn,
      "synchronize stream 1", kReturn,
      "synchronize stream 1", kReturn,
      "stream s2 per_thread device 0", "synchronize stream 2", kReturn,
      "kernel s2", "copy 4 device to device s2", kReturn,
      "stream s3 per_thread device 0", "kernel s3",
      "stream s4 legacy device 1", "kernel s4",
      "stream s5 per_thread device 1", "kernel s5"}));
}

TEST(CudaHooks, S3AnEventCountsFromItsFirstRecord) {
  EXPECT_EQ(run_scenario("events").lines(), (Lines{
      kFirstStream, "record e1 s1",
      "stream s2 non_blocking device 0", "wait s2 e1",
      "record e1 s2", "synchronize event 1", kReturn, "destroy e1",
      "record e2 s1",
      "synchronize device 1", kReturn}));
}

TEST(CudaHooks, S4OnlyTheFirstSuccessOfAPollIsWrittenForEachThread) {
  const Recording run = run_scenario("queries");
  EXPECT_EQ(run.lines(), (Lines{
      kFirstStream, "record e1 s1", "kernel s1", "done event 1", "done event 1",
      "record e1 s1", "done event 1",
      "kernel s1", "done stream 1",
      "kernel s1", "done stream 1"}));
  std::vector<ThreadId> threads;
  for (const Event& event : run.trace.tapes.at(0).events) {
    if (event.as<QueryDone>()) threads.push_back(event.thread);
  }
  EXPECT_THAT(threads, ElementsAre(0, 1, 0, 0, 0));
}

TEST(CudaHooks, LaunchesInARowShareOneWork) {
  EXPECT_EQ(run_scenario("work").lines(), (Lines{
      kFirstStream, "kernel s1", "graph s1",
      "kernel s1", "kernel s1", "return cuda_error", "kernel s1",
      "host_function s1", "host_function s1", "host_function s1",
      "memset s1", "memset s1", "free s1",
      "stream s2 legacy device 0", "memset s2", "memset s2",
      "free d000 device 1", kReturn, "free a000 device 0", kReturn}));
}

TEST(CudaHooks, S5S6CopiesThatMayBlockHaveAReturn) {
  const Recording run = run_scenario("copies");
  EXPECT_EQ(run.lines(), (Lines{
      kFirstStream,
      "copy 1 pinned to device s1 async",
      "copy 2 device to pageable s1 async", kReturn,
      "copy 3 pinned to pinned s1 async", kReturn,
      "copy 4 device to device s1 async",
      "copy 6 device to pinned s1 async",
      "copy 7 pinned to device s1 async",
      "copy 8 device to pinned s1 async",
      "stream s2 legacy device 0",
      "copy 9 device to pinned s2", kReturn,
      "copy 10 device to device s2", kReturn,
      "copy 11 pageable to device s2", kReturn,
      "copy 12 pageable to device s2", kReturn,
      "copy 13 device to pageable s2", kReturn}));
  EXPECT_EQ(run.all<Copy>().at(0).from_address, 0xa000U);
  EXPECT_EQ(run.all<Copy>().at(0).to_address, 0xd000U);
}
// clang-format on

TEST(CudaHooks, TheRecordersOwnFailuresNeitherShowNorHideTheJobsError) {
  const Recording run = run_scenario("last_error");
  EXPECT_THAT(run.printed(), ElementsAre(0, 1, 1, 0, 400, 0));
  EXPECT_EQ(run.all<Copy>().at(0).to, Memory::unknown);
}

}  // namespace
}  // namespace ranktape::job
