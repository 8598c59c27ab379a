// The recorder on NVIDIA's own libraries, and in every way that a process may have loaded them.
#include <algorithm>

#include "runtime/record/testing/job.hpp"

namespace ranktape::job {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kLegacy = "stream s1 legacy device 0";
constexpr const char* kReduceOnNull = "all_reduce 8 float32 sum c0 s1";

TEST(RealLibraries, VersionsAreWrittenOnce) {
  const Recording run = record_unchanged("./real_scenarios versions");
  const std::size_t space = run.text.find(' ');
  EXPECT_THAT(run.libraries(),
              ElementsAre("nccl " + run.text.substr(0, space), "cuda" + run.text.substr(space)));
}

TEST(RealLibraries, G1GroupsNestAndAnUnmatchedEndFails) {
  const Recording run = record_unchanged("./real_scenarios groups");
  EXPECT_THAT(run.printed(), ElementsAre(0, 0, 0, 0, 5));
  EXPECT_EQ(run.lines(), (Lines{"group", "group", "end", "end", "end", "return invalid_usage"}));
}

TEST(RealLibraries, G7AnErrorInAGroupComesBackTwice) {
  const Recording run = record_unchanged("./real_scenarios error_in_group");
  EXPECT_EQ(run.lines(), (Lines{"group", kLegacy, kReduceOnNull, "return invalid_argument", "end",
                                "return invalid_argument"}));
}

TEST(RealLibraries, I5BcastIsOneCallThoughItReentersBroadcast) {
  EXPECT_EQ(record_unchanged("./real_scenarios bcast").lines(),
            (Lines{kLegacy, "broadcast 3 int64 peer 1 c0 s1", "return invalid_argument"}));
}

TEST(RealLibraries, CommunicatorCallsFailAsTheyDoWithoutAGpu) {
  EXPECT_EQ(record_unchanged("./real_scenarios communicators").lines(),
            (Lines{"create c1 rank 0 of 1 device -1", "return cuda_error",                 //
                   "group", "create c2 rank 0 of 1 device 0", "end", "return cuda_error",  //
                   "split c0 from c0 color 0 key 0", "return cuda_error",                  //
                   "destroy c0", "return success", "abort c0", "return success"}));
}

TEST(RealLibraries, FailedCudaCallsHaveReturns) {
  EXPECT_EQ(record_unchanged("./real_scenarios cuda_errors").lines(),
            (Lines{kLegacy, "copy 4 unknown to unknown s1", "return cuda_error",
                   "stream s2 per_thread device 0", "memset s2", "return cuda_error",
                   "synchronize device 0", "return cuda_error"}));
}

TEST(RealLibraries, I11AForkedChildHasItsOwnTapeOrNone) {
  const Recording run = record_unchanged("./real_scenarios forks");
  ASSERT_EQ(run.trace.tapes.size(), 2U);
  EXPECT_EQ(run.lines(0), (Lines{kLegacy, kReduceOnNull, "return invalid_argument", "end",
                                 "return invalid_usage"}));
  EXPECT_EQ(run.lines(1), (Lines{kLegacy, kReduceOnNull, "return invalid_argument"}));
  EXPECT_EQ(run.all<Library>(1).size(), 2U);
  EXPECT_EQ(run.all<Exit>(1).at(0).status, 4);
  EXPECT_THAT(run.caller(run.all<Call>(1).at(0).stack).source, EndsWith("// cited"));
}

TEST(RealLibraries, I2LibrariesThatWereLoadedLocallyAreFound) {
  const Recording run = record_unchanged("./loader local ./plugin_real.so");
  EXPECT_THAT(run.printed(), ElementsAre(0, 4, 0, 4));
  EXPECT_EQ(run.all<Call>().size(), 2U);
  EXPECT_EQ(run.all<Synchronize>().size(), 2U);
}

TEST(RealLibraries, AnUnwritableTraceCostsOneWarningAndNothingElse) {
  const Recording run = record("./real_scenarios groups", "RANKTAPE_TRACE=/dev/null/trace");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.printed(), ElementsAre(0, 0, 0, 0, 5));
  EXPECT_THAT(run.errors, HasSubstr("/dev/null/trace"));
  EXPECT_EQ(std::count(run.errors.begin(), run.errors.end(), '\n'), 1);
}

TEST(RealLibraries, WithoutATraceFolderHooksOnlyForward) {
  EXPECT_THAT(record_unchanged("./real_scenarios groups", "RANKTAPE_TRACE=").trace.tapes,
              IsEmpty());
}

TEST(NativeCaller, DebugInformationGivesTheUsersLine) {
  const Recording run = record("./real_scenarios error_in_group");
  const Frame& frame = run.caller(run.all<Call>().at(0).stack);
  EXPECT_TRUE(frame.is_user);
  EXPECT_THAT(frame.file, EndsWith("/testing/real_scenarios.cpp"));
  EXPECT_THAT(frame.function, HasSubstr("reduce_on_null"));
  EXPECT_THAT(frame.source, testing::AllOf(HasSubstr("ncclAllReduce("), EndsWith("// cited")));
}

TEST(NativeCaller, OtherwiseModuleAndSymbol) {
  const Recording run = record("./loader local ./plugin_real.so");
  const Frame& frame = run.caller(run.all<Call>().at(0).stack);
  EXPECT_FALSE(frame.is_user);
  EXPECT_THAT(frame.file, EndsWith("/plugin_real.so"));
  EXPECT_EQ(frame.function, "run_plugin");
  EXPECT_EQ(frame.line, 0U);
}

TEST(Loading, AShellIsLeftAlone) {
  EXPECT_THAT(record_unchanged("sh -c 'echo one | cat; (echo two)'").trace.tapes, IsEmpty());
}

TEST(Loading, AMissingLibraryIsAnErrorCode) {
  const Recording run = record("./loader lookup");
  EXPECT_THAT(run.printed(), ElementsAre(2, 302));
  EXPECT_EQ(run.lines(),
            (Lines{"group", "return system_error", "synchronize device 0", "return cuda_error"}));
}

TEST(Loading, I1EachCallerReachesItsOwnRuntimeVersion) {
  for (const std::string scope : {"local", "global"}) {
    const Recording run = record_unchanged("./loader " + scope + " ./plugin_12.so ./plugin_13.so");
    EXPECT_THAT(run.text, testing::ContainsRegex("runtime 12080.*runtime 13000"));
    EXPECT_THAT(run.libraries(), ElementsAre("cuda 12.8", "nccl 2.30.0", "cuda 13.0"));
  }
}

TEST(Loading, I2EachCallerReachesItsOwnBundledCopy) {
  const Recording run = record_unchanged("./loader local ./plugin_12.so ./plugin_hashed.so");
  EXPECT_THAT(run.libraries(), ElementsAre("cuda 12.8", "nccl 2.30.0", "cuda 12.4", "nccl 2.21.0"));
}

TEST(Loading, I2ACallerThatLinksNeitherFindsThemByName) {
  EXPECT_EQ(record("./loader lookup ./plugin_13.so").text, "nccl 23000\n= 0\nruntime 13000\n= 0\n");
  EXPECT_EQ(record("./loader lookup ./plugin_hashed.so").text,
            "nccl 22100\n= 0\nruntime 12040\n= 0\n");
}

TEST(Loading, I3AHandleGivesTheHooksOfOneCopyAndASecondIsNamed) {
  const Recording run = record_unchanged(
      "./loader handles mock_nccl/libnccl.so.2 mock_nccl_hashed/libnccl-3c4d.so.2");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.lines(), ElementsAre("group", HasSubstr("libnccl-3c4d.so.2, a second copy")));
}

TEST(Loading, I4AStaticRuntimeIsNoticedBesideASharedOne) {
  const Recording run = record_unchanged("./with_static_runtime");
  EXPECT_THAT(run.libraries(), testing::Contains("cuda 13.0"));
  EXPECT_THAT(run.lines(), testing::Contains(HasSubstr("-cudart shared")));
}

TEST(Loading, TheNextPreloadedLibraryWinsForEveryVersion) {
  const Recording run = record("./loader global ./plugin_12.so ./plugin_13.so",
                               "LD_PRELOAD='" RECORDER ":mock_cuda_unversioned/libpreloaded.so'");
  EXPECT_THAT(run.text, testing::Not(HasSubstr("runtime 1")));
  EXPECT_THAT(run.libraries(), ElementsAre("cuda 99.0", "nccl 2.30.0"));
}

}  // namespace
}  // namespace ranktape::job
