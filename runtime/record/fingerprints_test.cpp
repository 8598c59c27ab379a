// The scenarios are in testing/fingerprint_scenarios.cpp. No GPU takes part.
#include <csignal>
#include <map>

#include "runtime/record/testing/job.hpp"

namespace ranktape::job {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::StartsWith;
using Values = std::vector<std::uint64_t>;
using Answers = std::multimap<std::uint32_t, Values>;  // by the sample's model

Recording run_scenario(const std::string& name, const std::string& settings = "", int status = 0) {
  Recording run = record("./fingerprint_scenarios " + name, settings);
  EXPECT_EQ(run.status, status) << run.errors;
  if (status == 0) {
    EXPECT_EQ(run.errors, "");
    for (const Tape& tape : run.trace.tapes) EXPECT_TRUE(tape.events.back().as<Exit>());
  }
  return run;
}

Answers answers_in(const Recording& run) {
  Answers answers;
  for (const Fingerprints& answer : run.all<Fingerprints>()) {
    const auto& sample = std::get<Sample>(run.trace.tapes[0].events.at(answer.sample).body);
    answers.emplace(sample.model, answer.values);
  }
  return answers;
}

Values values_of(const Answers& answers, std::uint32_t model) {
  const auto found = answers.find(model);
  return found != answers.end() ? found->second : Values{};
}

// These samples have answers and no others, and all equal that of the last, which is the host's.
void expect_answered(const Recording& run, const std::vector<std::uint32_t>& models) {
  const Answers answers = answers_in(run);
  Answers expected;
  for (const std::uint32_t model : models) {
    expected.emplace(model, values_of(answers, models.back()));
  }
  EXPECT_EQ(answers, expected);
  EXPECT_GE(values_of(answers, models.back()).size(), 3U);
}

Lines notices_in(const Recording& run) {
  Lines notices;
  for (const Notice& notice : run.all<Notice>()) notices.push_back(notice.what);
  return notices;
}

std::string loading_on(const std::string& device) {
  std::string text;
  for (const char* step : {"context", "module", "memory", "pinning"}) {
    text += step + (" on " + device) + "\n";
  }
  return text;
}

TEST(Fingerprints, EnablingWritesNothing) {
  const Recording run = run_scenario("enabled_only");
  EXPECT_EQ(run.text, "= 1\n");
  EXPECT_THAT(run.trace.tapes, IsEmpty());
  EXPECT_EQ(run_scenario("enabled_only", "RANKTAPE_TRACE=").text, "= 0\n");
}

TEST(Fingerprints, TheUserCanTurnThemOff) {
  EXPECT_EQ(run_scenario("enabled_only", "RANKTAPE_NO_FINGERPRINTS=1").text, "= 0\n");
  const Recording run = run_scenario("one_sample", "RANKTAPE_NO_FINGERPRINTS=1");
  EXPECT_EQ(run.text, "communicator on 1\n");
  EXPECT_THAT(run.all<Sample>(), IsEmpty());
}

TEST(Fingerprints, HostMemoryIsAnsweredAtOnceUnlessItIsFreed) {
  const Recording run = run_scenario("on_host", "", 128 + SIGKILL);
  ASSERT_EQ(run.all<Sample>().size(), 2U);
  const Sample sample = run.all<Sample>()[0];
  EXPECT_EQ(sample.group, 3U);
  EXPECT_EQ(sample.subject, Subject::gradients);
  EXPECT_TRUE(sample.is_final);
  EXPECT_EQ(run.trace.catalog[run.trace.catalog[sample.tensors].names.at(0)].value, "weight");
  EXPECT_EQ(answers_in(run), (Answers{{2, {0xc6e0769824d06f76}}}));
}

TEST(Fingerprints, VirtualGpusNeedNoDriver) {
  const Recording run = run_scenario("never_runs", "RANKTAPE_GPUS=2");
  EXPECT_EQ(run.text, "communicator on 1\n");
  expect_answered(run, {1, 2});
}

TEST(Fingerprints, ASampleIsFewLaunchesInTheCallersStreamAndLeavesNoOtherTrace) {
  const Recording run = run_scenario("in_stream_order");
  EXPECT_EQ(run.text, loading_on("1") +
                          "communicator on 1\ncommunicator on 1\ncudaFree bad\n"
                          "= 5\n"    // launches
                          "= 1\n");  // the job's last error
  expect_answered(run, {1, 2});
  EXPECT_THAT(run.all<Work>(), IsEmpty());
  EXPECT_THAT(run.all<EventRecord>(), IsEmpty());
  EXPECT_THAT(notices_in(run), IsEmpty());
}

TEST(Fingerprints, ResultsArriveWhileTheJobDoesNothing) {
  expect_answered(run_scenario("killed_later", "", 128 + SIGKILL), {1, 2});
}

TEST(Fingerprints, TheLastSampleIsAwaitedButNotForever) {
  expect_answered(run_scenario("one_sample"), {1, 2});
  expect_answered(run_scenario("ends_at_once"), {1, 2});
  expect_answered(run_scenario("never_runs"), {2});
}

TEST(Fingerprints, G12OnlyDevicesWithACommunicatorAreLoaded) {
  const Recording run = run_scenario("several_devices");
  EXPECT_EQ(run.text, loading_on("2") + loading_on("3") + "nccl 23000\n");
  expect_answered(run, {1, 2, 4});
  EXPECT_THAT(notices_in(run), ElementsAre(StartsWith("fingerprints are off on GPU 0: NCCL")));
}

TEST(Fingerprints, G12NothingIsLoadedOnceNcclMayRun) {
  const Recording run = run_scenario("enabled_late");
  EXPECT_EQ(run.text, "communicator on 1\ncommunicator on 1\n");
  EXPECT_EQ(run.all<Sample>().size(), 3U);
  expect_answered(run, {3});
  EXPECT_THAT(notices_in(run), ElementsAre(StartsWith("fingerprints are off on GPU 1: NCCL")));
}

TEST(Fingerprints, C7WithoutNcclTheFirstSampleOutsideACaptureLoads) {
  const Recording run = run_scenario("without_nccl");
  EXPECT_EQ(run.text, "context on 2\ncontext on 2\ncaptured\n" + loading_on("2") + "captured\n");
  expect_answered(run, {3, 6, 7});
  EXPECT_THAT(notices_in(run), IsEmpty());
}

TEST(Fingerprints, AFullBufferSkipsSamplesUntilRoomIsFreed) {
  const Recording run = run_scenario("buffer_full");
  const Answers answers = answers_in(run);
  const Values many = values_of(answers, 7);
  const Values others = values_of(answers, 8);
  EXPECT_NE(many, others);
  EXPECT_TRUE(
      answers ==
      (Answers{
          {1, others}, {2, others}, {3, others}, {5, many}, {6, others}, {7, many}, {8, others}}));
  EXPECT_THAT(notices_in(run),
              ElementsAre("fingerprints are off on GPU 1: a sample has 65536 tensors"));
}

TEST(Fingerprints, ThreadsShareADevice) {
  expect_answered(run_scenario("two_threads"),
                  {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 11});
}

TEST(Fingerprints, AResetDeviceIsNotUsedAgain) {
  const Recording run = run_scenario("reset");
  expect_answered(run, {1, 2});
  EXPECT_THAT(notices_in(run),
              ElementsAre("fingerprints are off on GPU 1: the job has reset the device"));
}

TEST(Fingerprints, I11AChildInheritsBeingEnabledAndNoSample) {
  const Recording run = run_scenario("forked");
  ASSERT_EQ(run.trace.tapes.size(), 1U);
  expect_answered(run, {1, 2});
}

TEST(Fingerprints, AnyFailureOfTheDriverIsOneNotice) {
  struct Failure {
    std::string call;
    int ordinal = 1;
    std::vector<std::uint32_t> answered{4};
  };
  for (const auto& [call, ordinal, answered] :
       std::vector<Failure>{{"cuInit"},
                            {"cuDeviceGet"},
                            {"cuDevicePrimaryCtxRetain"},
                            {"cuCtxPushCurrent_v2"},
                            {"cuCtxPushCurrent_v2", 2},
                            {"cuCtxPushCurrent_v2", 3},
                            {"cuThreadExchangeStreamCaptureMode"},
                            {"cuModuleLoadData"},
                            {"cuModuleGetFunction", 3},
                            {"cuMemAlloc_v2"},
                            {"cuMemHostRegister_v2"},
                            {"cuMemHostGetDevicePointer_v2"},
                            {"cuStreamIsCapturing"},
                            {"cuLaunchKernel"},
                            {"cuLaunchKernel", 2},
                            {"cuLaunchKernel", 3},
                            {"cuLaunchKernel", 5, {1, 4}}}) {
    const std::string setting = "MOCK_FAILS='" + call + " " + std::to_string(ordinal) + "'";
    SCOPED_TRACE(setting);
    const Recording run = run_scenario("failing", setting);
    expect_answered(run, answered);
    EXPECT_THAT(notices_in(run), ElementsAre("fingerprints are off on GPU 1: " + call +
                                             " failed with CUDA_ERROR_UNKNOWN"));
  }
  EXPECT_THAT(notices_in(run_scenario("no_sample", "MOCK_FAILS='cuInit 1'")), IsEmpty());
}

}  // namespace
}  // namespace ranktape::job
