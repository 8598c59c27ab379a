// What schedules and shrinking must make of generated jobs.
#include "properties/suite.hpp"
#include "replay/shrink/shrink.hpp"
#include "replay/simulated.hpp"
#include "sim/schedulers.hpp"

namespace ranktape::jobs {
namespace {

constexpr int kRanksMax = 16;

TEST(Replay, ACorrectJobIsCleanUnderEverySchedule) {
  EXPECT_TRUE(rc::check([] {
    const Trace trace = generate(*scenarios({.ranks_max = kRanksMax})).trace;
    const std::uint64_t seed = *seeds();
    for (const Strategy strategy :
         {Strategy::uniform, Strategy::priorities, Strategy::stragglers, Strategy::path}) {
      const Report report = explore_on_machine(trace, {seed, 3, strategy});
      assert_is_right(report, {});
      RC_ASSERT(report.verdict == Verdict::clean);
    }
  }));
}

TEST(Replay, NoScheduleBlamesAnInnocentRank) {
  EXPECT_TRUE(rc::check([] {
    const Generated made = generate(*scenarios({.ranks_max = kRanksMax, .faults = 1}));
    assert_is_right(explore_on_machine(made.trace, {*seeds(), 3}), made.truths);
  }));
}

TEST(Replay, ASeedRepeats) {
  EXPECT_TRUE(rc::check([] {
    const Scenario scenario = any_scenario(kRanksMax);
    const Exploration exploration{*seeds(), 2, Strategy::uniform};
    const auto run = [&] {
      return render_json(explore_on_machine(generate(scenario).trace, exploration));
    };
    RC_ASSERT(run() == run());
  }));
}

// Drives a scheduler, with or without telling it how the enabled steps change.
class Driver : public Scheduler {
 public:
  Driver(const Schedule& schedule, const Job& job, bool lets_watch)
      : driven_(make_scheduler(schedule, job)), lets_watch_(lets_watch) {}

  std::size_t pick(std::span<const Step> enabled) override {
    return picks.emplace_back(driven_->pick(enabled));
  }
  EnabledWatcher* watcher() override { return lets_watch_ ? driven_->watcher() : nullptr; }

  std::vector<std::size_t> picks;

 private:
  std::unique_ptr<Scheduler> driven_;
  bool lets_watch_;
};

TEST(Replay, ASchedulerThatWatchesPicksAsOneThatLooksAtEveryStep) {
  EXPECT_TRUE(rc::check([] {
    const Trace trace = generate(any_scenario(kRanksMax / 2)).trace;
    const Job job = split_into_jobs(trace).at(0);
    const Schedule schedule =
        *rc::gen::element(Schedule{*seeds(), {}, Strategy::priorities, {3, 200}},
                          Schedule{*seeds(), {}, Strategy::stragglers});
    const auto picks_of = [&](bool lets_watch) {
      Machine machine;
      Driver driver(schedule, job, lets_watch);
      play(job, machine, driver);
      return driver.picks;
    };
    RC_ASSERT(picks_of(true) == picks_of(false));
  }));
}

TEST(Replay, EveryWitnessReproduces) {
  EXPECT_TRUE(rc::check([] {
    const FaultKind kind = *rc::gen::element(FaultKind::deadlock, FaultKind::buffer_race);
    const Trace trace = generate(*scenarios({kRanksMax, 1, kind})).trace;
    const Report report = check_trace(trace);
    RC_PRE(!report.findings.empty());  // within these macros, && does not stop early
    RC_PRE(report.findings.front().schedule.has_value());
    const Finding& finding = report.findings.front();
    const Report again = replay_on_machine(trace, parse_schedule(finding.schedule.value()).value());
    RC_ASSERT(again.replay.value().outcome == "reproduced");
    RC_ASSERT(again.findings.at(0).code == finding.code);
  }));
}

TEST(Replay, ShrinkingKeepsTheFinding) {
  EXPECT_TRUE(rc::check([] {
    Generated made = generate(*scenarios({.ranks_max = kRanksMax, .faults = 1}));
    RC_PRE(!made.truths.empty());
    const Report before = check_trace(made.trace);
    const Shrunk shrunk = shrink_trace(std::move(made.trace));
    const Report after = check_trace(shrunk.trace);
    RC_ASSERT(after.calls <= before.calls);
    RC_ASSERT(after.findings.at(0).code == before.findings.at(0).code);
    const Ranks& culprits = before.findings.front().culprits;
    RC_ASSERT(after.findings.front().culprits.empty() == culprits.empty());
    for (const std::int32_t rank : after.findings.front().culprits) {
      RC_ASSERT(std::count(culprits.begin(), culprits.end(), shrunk.origins.at(rank)) == 1);
    }
  }));
}

}  // namespace
}  // namespace ranktape::jobs
