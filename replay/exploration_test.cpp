#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <set>

#include "check/render.hpp"
#include "check/test_matchers.hpp"
#include "check/test_native_job.hpp"
#include "replay/simulated.hpp"
#include "sim/schedulers.hpp"
#include "traces/in_parallel.hpp"

namespace ranktape::testing {
namespace {

// Both ranks use both communicators, each on a stream of its own.
NativeJob two_communicators(bool in_opposite_orders) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    const bool is_reversed = in_opposite_orders && rank == 1;
    for (const CommId comm : is_reversed ? std::array{2U, 1U} : std::array{1U, 2U}) {
      job.all_reduce(rank, comm, comm, comm * kBufferBytes);
    }
  }
  job.finish();
  return job;
}

Schedule schedule_of(const Finding& finding) {
  const std::optional<Schedule> schedule = parse_schedule(finding.schedule.value_or(""));
  EXPECT_TRUE(schedule);
  return schedule.value_or(Schedule{});
}

Report::Replay summary_of(const Report& report) { return report.replay.value_or(Report::Replay{}); }

TEST(Exploration, ACleanResultSaysHowMuchWasExplored) {
  const NativeJob job = two_communicators(false);
  const Report few = explore_on_machine(job.trace, {.count = 3});
  expect_no_finding(few, Verdict::clean);
  EXPECT_EQ(summary_of(few).schedules, 3U);
  EXPECT_FALSE(summary_of(few).is_exhaustive);
  EXPECT_THAT(summary_of(few).notes, has_line("not every schedule"));

  const Report many = explore_on_machine(job.trace, {.count = 200});
  expect_no_finding(many, Verdict::clean);
  EXPECT_EQ(summary_of(many).schedules, 200U);
  EXPECT_TRUE(summary_of(many).is_exhaustive);

  const Report cut = explore_on_machine(job.trace, {.count = 2, .strategy = Strategy::path});
  EXPECT_FALSE(summary_of(cut).is_exhaustive);
}

TEST(Exploration, ASeedRepeatsAndSeedsDiffer) {
  const NativeJob job = two_communicators(false);
  std::set<std::optional<std::uint64_t>> digests;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const auto digest = summary_of(explore_on_machine(job.trace, {.seed = seed})).digest;
    EXPECT_EQ(digest, summary_of(explore_on_machine(job.trace, {.seed = seed})).digest);
    digests.insert(digest);
  }
  EXPECT_GT(digests.size(), 5U);
}

TEST(Exploration, RunsTheWitnessOfWhatTheCheckProves) {
  const Report report = explore_on_machine(two_communicators(true).trace, {.count = 50});
  expect_error(report, "deadlock", {});
  EXPECT_EQ(summary_of(report).schedules, 1U);
  EXPECT_EQ(summary_of(report).outcome, "reproduced");
}

TEST(Sweeps, TheReportDoesNotDependOnTheNumberOfThreads) {
  const NativeJob job = two_communicators(false);
  int late_errors = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const bool is_strict = seed > 0;
    Exploration exploration{seed, 200, Strategy::uniform, is_strict};
    exploration.threads = 1;
    const Report alone = explore_on_machine(job.trace, exploration);
    EXPECT_EQ(alone.verdict, is_strict ? Verdict::faulty : Verdict::clean);
    late_errors += is_strict && summary_of(alone).schedules > 1 ? 1 : 0;
    for (const unsigned threads : {0, 2, 16}) {
      exploration.threads = threads;
      EXPECT_EQ(render_json(explore_on_machine(job.trace, exploration)), render_json(alone));
    }
  }
  EXPECT_GT(late_errors, 0) << "some sweeps must stop while other seeds run";
}

TEST(Sweeps, TheTasksSharesAreAllSeedsOnce) {
  const NativeJob job = two_communicators(false);
  for (const std::uint64_t count : {2, 4, 23}) {
    std::uint64_t next_seed = 5;
    for (std::uint32_t task = 0; task < 4; ++task) {
      const Report::Replay share = summary_of(explore_on_machine(
          job.trace,
          {.seed = 5, .count = count, .strategy = Strategy::uniform, .task = task, .tasks = 4}));
      const Exploration same{next_seed, share.schedules, Strategy::uniform};
      EXPECT_EQ(share.digest, summary_of(explore_on_machine(job.trace, same)).digest);
      EXPECT_LE(share.schedules, (count + 3) / 4);
      EXPECT_THAT(share.notes, has_line("4 tasks share the seeds"));
      next_seed += share.schedules;
    }
    EXPECT_EQ(next_seed, 5 + count);
  }
}

TEST(Sweeps, ResultsAndErrorsArriveInOrderThoughTheFirstIsSlowest) {
  std::promise<void> has_overtaken;
  const auto work = [&](std::uint64_t index) {
    if (index == 0) has_overtaken.get_future().wait();
    if (index == 3) has_overtaken.set_value();
    if (index >= 2) throw std::runtime_error(std::to_string(index));
    return index;
  };
  std::vector<std::uint64_t> taken;
  const auto take = [&](std::uint64_t index) {
    taken.push_back(index);
    return true;
  };
  EXPECT_THAT([&] { in_parallel(4, 2, work, take); },
              ::testing::ThrowsMessage<std::runtime_error>("2"));
  EXPECT_THAT(taken, ::testing::ElementsAre(0, 1));
}

class EveryStrategy : public ::testing::TestWithParam<Strategy> {};
INSTANTIATE_TEST_SUITE_P(, EveryStrategy,
                         ::testing::Values(Strategy::uniform, Strategy::priorities,
                                           Strategy::stragglers, Strategy::path));

TEST_P(EveryStrategy, G10_FindsKernelsThatOvertakeOnlyWhenStrict) {
  const NativeJob job = two_communicators(false);
  Exploration exploration{.count = 200, .strategy = GetParam()};
  expect_no_finding(explore_on_machine(job.trace, exploration), Verdict::clean);
  expect_no_finding(job.check(CheckOptions::strict()), Verdict::clean);

  exploration.is_strict = true;
  const Finding found = expect_error(explore_on_machine(job.trace, exploration), "deadlock", {});
  EXPECT_THAT(found.notes, has_line("may start another one first"));
  const Schedule witness = schedule_of(found);
  EXPECT_EQ(witness.strategy, GetParam());
  const auto digest = summary_of(replay_on_machine(job.trace, witness)).digest;
  for (int repeat = 0; repeat < 100; ++repeat) {
    const Report again = replay_on_machine(job.trace, witness);
    EXPECT_EQ(expect_error(again, "deadlock", {}).schedule, found.schedule);
    EXPECT_EQ(summary_of(again).digest, digest);
  }
}

TEST(Exploration, ProvesThatOrderedStreamsAreSafeEvenWhenStrict) {
  NativeJob job(2);
  for (const std::int32_t rank : {0, 1}) {
    job.all_reduce(rank, 1, 1, kBufferBytes);
    job.order(rank, 1, 2);
    job.all_reduce(rank, 2, 2, 2 * kBufferBytes);
  }
  job.finish();
  const Report report =
      explore_on_machine(job.trace, {.count = 1000, .strategy = Strategy::path, .is_strict = true});
  expect_no_finding(report, Verdict::clean);
  EXPECT_TRUE(summary_of(report).is_exhaustive);
  EXPECT_LT(summary_of(report).schedules, 1000U);
}

TEST(Exploration, AScheduleThatEscapesSaysSo) {
  const Report report = replay_on_machine(two_communicators(true).trace, {});
  expect_no_finding(report, Verdict::clean);
  EXPECT_EQ(summary_of(report).outcome, "not reproduced");
}

// In how many of `runs` seeds the short stream's one step comes after all 40 of the long one's.
int count_late_runs(Schedule schedule, int runs) {
  NativeJob job(2);
  for (int step = 0; step < 40; ++step) job.add(0, Work{1});
  const EventIndex lone = job.add(0, Work{2});
  const Job recorded = split_into_jobs(job.trace).front();
  int late = 0;
  for (int run = 0; run < runs; ++run, ++schedule.seed) {
    Machine machine;
    for (const Worker& worker : recorded.workers) {
      const ProcessId process = machine.add_process();
      for (EventIndex index = 0; index < worker.tape->events.size(); ++index) {
        machine.submit({process, index}, 0, worker.tape->events[index].body);
      }
    }
    const auto scheduler = make_scheduler(schedule, recorded);
    Step last;
    while (!machine.enabled().empty()) {
      last = machine.take(scheduler->pick(machine.enabled()));
      machine.finish(last);
    }
    late += last.origin.event == lone;
  }
  return late;
}

// One ordering among two strands: PCT's bound is one run in two. Uniform picks need 2^40.
TEST(Schedulers, PrioritiesAndStragglersReachWhatUniformPicksDoNot) {
  EXPECT_EQ(count_late_runs({}, 200), 0);
  EXPECT_GT(count_late_runs({.strategy = Strategy::priorities, .choices = {0, 41}}, 200), 70);
  EXPECT_GT(count_late_runs({.strategy = Strategy::stragglers}, 200), 5);
}

TEST(ScheduleStrings, TheSecondVersionRoundTripsAndRefusesNonsense) {
  const Schedule schedule{
      9, {.kernel_slots = 2, .slots_go_in_order = true}, Strategy::priorities, {2, 50}};
  EXPECT_EQ(to_string(schedule), "v2p-9-67-0-0-2-2-50");
  EXPECT_EQ(parse_schedule("v2p-9-67-0-0-2-2-50"), schedule);
  for (const char* text :
       {"v2", "v2z-0-3-0-0-0", "v2p-0-3-0-0-0", "v2p-0-3-0-0-0-1-0", "v2h-0-3-0-0-0-1",
        "v2u-0-128-0-0-0", "v1-0-35-0-0-0", "v1-0-3-0-0-0-1", "v2x-0-3-0-0-0-", "v3u-0-3-0-0-0"}) {
    EXPECT_FALSE(parse_schedule(text)) << text;
  }
}

// A seed must mean the same in every build, on every platform.
TEST(ScheduleStrings, SeedsKeepTheirRules) {
  EXPECT_EQ(to_string({0, rules_of_seed(0)}), "v1-0-3-524288-0-0");
  EXPECT_EQ(to_string({7, rules_of_seed(7)}), "v1-7-7-0-0-0");
}

}  // namespace
}  // namespace ranktape::testing
