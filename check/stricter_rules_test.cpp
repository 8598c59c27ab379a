#include <csignal>

#include "check/test_matchers.hpp"
#include "check/test_native_job.hpp"

namespace ranktape::testing {
namespace {

constexpr std::uint64_t kOne = kBufferBytes;
constexpr std::uint64_t kTwo = 2 * kBufferBytes;

void expect_witness(const NativeJob& job, const Finding& finding) {
  const std::optional<Schedule> schedule = parse_schedule(finding.schedule.value_or(""));
  ASSERT_TRUE(schedule);
  EXPECT_EQ(expect_error(job.check({.schedule = schedule}), "deadlock", finding.culprits).schedule,
            finding.schedule);
}

// The last rank uses the communicators in the other order.
NativeJob opposite_orders(std::int32_t size) {
  NativeJob job(size);
  for (std::int32_t rank = 0; rank < size; ++rank) {
    for (const CommId comm : rank == size - 1 ? std::array{2U, 1U} : std::array{1U, 2U}) {
      job.all_reduce(rank, comm, comm, comm * kBufferBytes);
    }
  }
  return job;
}

// M17: afterwards, no message between ranks 0 and 1 blocks the host.
NativeJob connected_pair() {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    for (const CommId comm : {1U, 2U}) {
      job.add(rank, GroupStart{});
      job.call(rank, Function::send, 1 - rank, comm, 1, kOne);
      job.call(rank, Function::recv, 1 - rank, comm, 1, kTwo);
      job.add(rank, GroupEnd{});
    }
    job.add(rank, Synchronize{Target::device, 0});
  }
  return job;
}

// Rank 0 gets its first message only once it has sent its second.
NativeJob overlapping_messages(bool frees_between) {
  NativeJob job = connected_pair();
  job.call(0, Function::recv, 1, 1, 1, kOne);
  if (frees_between) job.add(0, Free{0, 9 * kBufferBytes, job.stack(30)});
  job.call(0, Function::send, 1, 2, 2, kTwo);
  job.call(1, Function::recv, 0, 2, 1, kTwo);
  job.call(1, Function::send, 0, 1, 1, kOne);
  return job;
}

TEST(StricterRules, G10_OppositeOrdersAreAnErrorThatThisRunEscaped) {
  for (const std::int32_t size : {2, 4}) {
    NativeJob job = opposite_orders(size);
    job.finish();
    const Finding finding = expect_error(job.check(), "deadlock", size == 2 ? Ranks{} : Ranks{3});
    EXPECT_THAT(finding.notes, has_line("on communicator 1 before all_reduce on communicator 0"));
    expect_witness(job, finding);
    expect_no_finding(job.check({.looks_for_escapes = false}), Verdict::clean);
  }
}

// Nothing runs in the turns in which one rank is catching up, and that is no deadlock.
TEST(StricterRules, ACycleIsFoundAfterManyTurnsOfWaitingAndBeforeManyMore) {
  for (const bool is_opposite : {false, true}) {
    NativeJob job(3);
    for (EventIndex count = 0; count < 5 * kShortTurn; ++count) job.add(0, EventDestroy{1});
    for (EventIndex step = 0; step < 2 * kShortTurn; ++step) {
      for (std::int32_t rank = 0; rank < 3; ++rank) {
        const bool swaps = is_opposite && rank == 2 && step == 10;
        for (const CommId comm : swaps ? std::array{2U, 1U} : std::array{1U, 2U}) {
          job.all_reduce(rank, comm, comm, comm * kBufferBytes);
        }
      }
    }
    job.finish();
    if (is_opposite) {
      expect_witness(job, expect_error(job.check(), "deadlock", {2}));
    } else {
      expect_no_finding(job.check(), Verdict::clean);
    }
  }
}

TEST(StricterRules, G10_ExplainAHangButNotCallsThatAreStillInFlight) {
  NativeJob job = opposite_orders(2);
  expect_no_finding(job.check(), Verdict::inconclusive);
  const CheckOptions overdue{.looks_for_escapes = false, .hang_limit = {{1'000'000, 1000}}};
  EXPECT_FALSE(expect_error(job.check(overdue), "deadlock", {}).schedule);
  for (const std::int32_t rank : {0, 1}) job.add(rank, Exit{0, SIGABRT});
  EXPECT_FALSE(expect_error(job.check(), "deadlock", {}).schedule);
}

TEST(StricterRules, ASkippedCallIsNotAlsoAnOppositeOrder) {
  NativeJob job(3);
  for (const std::int32_t rank : {0, 1, 2}) {
    for (int step = 0; step < 2; ++step) {
      if (rank != 2 || step != 0) job.all_reduce(rank, 1, 1, kOne);
      job.all_reduce(rank, 2, 2, kTwo);
    }
  }
  job.finish();
  expect_error(job.check(), "unmatched-call", {2});
}

TEST(StricterRules, G12_AFreeBetweenTwoCommunicatorsCalls) {
  NativeJob job = overlapping_messages(true);
  job.finish();
  const Finding finding = expect_error(job.check(), "deadlock", {0});
  EXPECT_THAT(finding.notes, has_line("cudaFree"));
  EXPECT_THAT(finding.sites, ::testing::Contains(::testing::Field(&Site::line, 30)));
  expect_witness(job, finding);
}

TEST(StricterRules, MessagesThatMustOverlapAreAWarningUnlessStrict) {
  NativeJob job = overlapping_messages(false);
  job.finish();
  const Report report = job.check();
  EXPECT_EQ(report.verdict, Verdict::clean);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings.front().severity, Severity::warning);
  expect_witness(job, expect_error(job.check(CheckOptions::strict()), "deadlock", {}));
}

TEST(StricterRules, M15_ACycleIsObservedOnlyUnderTheRulesOfItsRun) {
  NativeJob job = connected_pair();
  for (const std::int32_t rank : {0, 1}) {
    job.call(rank, Function::send, 1 - rank, 1, 1, kOne);
    job.call(rank, Function::recv, 1 - rank, 1, 1, kTwo);
    job.trace.tapes[rank].process.schedule = to_string(Schedule{});
  }
  EXPECT_FALSE(expect_error(job.check(), "deadlock", {}).schedule);

  for (Tape& tape : job.trace.tapes) tape.process.schedule = to_string({0, rules_of_seed(0)});
  expect_no_finding(job.check(), Verdict::inconclusive);
  job.finish();
  expect_witness(job, expect_error(job.check(), "deadlock", {}));
}

}  // namespace
}  // namespace ranktape::testing
