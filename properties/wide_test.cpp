// Traces with enough ranks for the checker to use threads. This suite also runs under TSan.
#include <sched.h>

#include "check/long_check.hpp"
#include "properties/folders.hpp"
#include "properties/suite.hpp"
#include "traces/in_parallel.hpp"

namespace ranktape::jobs {
namespace {

constexpr int kRanks = 32;

// Keeps the calling thread to the core that it is on.
class OneCore {
 public:
  OneCore() {
    sched_getaffinity(0, sizeof before_, &before_);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  ~OneCore() { sched_setaffinity(0, sizeof before_, &before_); }
  OneCore(const OneCore&) = delete;
  OneCore& operator=(const OneCore&) = delete;

 private:
  cpu_set_t before_{};
};

class WideTraces : public ::testing::TestWithParam<FaultKind> {};

TEST_P(WideTraces, ThreadsChangeNothingInTheReport) {
  if (threads_for_tapes(kRanks) == 1) GTEST_SKIP() << "there is only one core";
  const Generated made =
      generate({{.data = kRanks, .steps = 10, .overlaps_metrics = true}, {{GetParam(), 1}}});
  ASSERT_EQ(made.truths.size(), 1U);
  const Folder folder;
  write_in_small_segments(made.trace, folder.path, TapeWriter::kSegmentBytes);
  const auto check = [&] {
    return LongCheck({.whole = 0, .part = 1000, .explanation = 4000, .one_pass = 0})
        .run(find_tapes({folder.path}), {});
  };
  const Report report = check();
  EXPECT_EQ(report.verdict, Verdict::faulty);
  EXPECT_EQ(grade(report, made.truths, false).complaint(), "");

  const OneCore one_core;
  ASSERT_EQ(threads_for_tapes(kRanks), 1U);
  EXPECT_EQ(render_json(check()), render_json(report));
}

INSTANTIATE_TEST_SUITE_P(Faults, WideTraces,
                         ::testing::Values(FaultKind::buffer_race, FaultKind::collective_mismatch,
                                           FaultKind::replica_drift));

}  // namespace
}  // namespace ranktape::jobs
