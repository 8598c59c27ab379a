// The machine against the reference model. For a longer search:
//   RC_PARAMS="seed=7 max_success=200000" build/default/properties/model/properties_test
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <sstream>
#include <string>

#include "properties/model/generators.hpp"
#include "properties/model/machine_run.hpp"
#include "properties/model/reference_model.hpp"
#include "replay/simulated.hpp"
#include "sim/races.hpp"
#include "traces/hash.hpp"

namespace ranktape::model {
namespace {

// RapidCheck reads its settings at first use, and the last value of each counts.
const int kDefaultSettings = [] {
  const char* given = std::getenv("RC_PARAMS");
  const std::string settings =
      "seed=1 max_success=4000 " + std::string(given != nullptr ? given : "");
  return setenv("RC_PARAMS", settings.c_str(), 1);
}();

// A property that costs more gets a smaller share of `max_success`.
void expect_holds(Shape shape, int share,
                  const std::function<void(const Scenario&, std::uint64_t)>& property) {
  rc::detail::TestParams settings = rc::detail::configuration().testParams;
  settings.maxSuccess = 1 + (settings.maxSuccess - 1) / share;
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  const rc::detail::TestResult result = rc::detail::checkTestable(
      [&] {
        const Scenario scenario = *scenarios(shape);
        property(scenario, *seeds());
      },
      rc::detail::TestMetadata{name, name}, settings);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

std::set<Fate> fates_of(const Scenario& scenario, Search search = Search::contended_moves) {
  std::optional<std::set<Fate>> fates = reference_fates(scenario, search);
  if (!fates) RC_DISCARD("too many states");
  return std::move(*fates);
}

bool can_get_stuck(Scenario scenario, const Rules& rules) {
  scenario.rules = rules;
  return !std::ranges::all_of(fates_of(scenario), &Fate::finishes);
}

std::string describe(const std::string& who, const std::set<Fate>& fates) {
  std::ostringstream text;
  for (const Fate& fate : fates) text << '\n' << who << ' ' << fate;
  return text.str();
}

void assert_run_is_among(const std::set<Fate>& fates, const Recording& recording, Feeding feeding,
                         std::uint64_t seed) {
  const MachineRun run = run_on_machine(recording, feeding, seed);
  if (!fates.contains(run.fate)) {
    RC_FAIL(describe(feeding == Feeding::live ? "live, the machine" : "the machine", {run.fate}) +
            describe("the model  ", fates));
  }
  // An aborted call that nobody answered holds nothing up.
  const bool is_harmless =
      run.fate.blocked.empty() && recording.scenario().has(&Instruction::aborts);
  if (!is_harmless && !recording.scenario().has(&Instruction::never_ends))
    RC_ASSERT(run.fate.finishes != run.has_explanation);
  // A live host that is stuck does not come to all of its calls.
  if (feeding != Feeding::live || run.fate.finishes)
    RC_ASSERT(run.answers == recording.pairing().answers());
}

TEST(Machine, HasTheFatesOfTheModel) {
  expect_holds(Shape::any, 1, [](const Scenario& scenario, std::uint64_t seed) {
    const Recording recording(scenario);
    const bool needs_all_first = depends_on_arrival(scenario, recording.pairing());
    RC_PRE(!must_be_live(scenario) || !needs_all_first);
    const std::set<Fate> fates = fates_of(scenario);
    if (!must_be_live(scenario)) {
      const std::set<Fate> found = machine_fates(recording);
      if (found != fates) RC_FAIL(describe("the machine", found) + describe("the model  ", fates));
      assert_run_is_among(fates, recording,
                          needs_all_first ? Feeding::all_first : Feeding::interleaved, seed);
    }
    if (!needs_all_first) assert_run_is_among(fates, recording, Feeding::live, seed);
  });
}

TEST(Model, LosesNoFateByItsShortcut) {
  expect_holds(Shape::tiny, 40, [](const Scenario& scenario, std::uint64_t /*seed*/) {
    RC_ASSERT(fates_of(scenario, Search::every_move) == fates_of(scenario));
  });
}

// The schedule brings the finding about, on the machine and by the model's own account.
void assert_reproduces(const Finding& finding, const Recording& recording) {
  const std::optional<Schedule> witness = parse_schedule(finding.schedule.value_or(""));
  if (!witness) RC_FAIL("no witness for " + finding.code + ": " + finding.message);
  const Report replayed = replay_on_machine(recording.trace(), *witness, true);
  RC_ASSERT(replayed.replay.value_or(Report::Replay{}).outcome == "reproduced");
  RC_ASSERT(std::ranges::count(replayed.findings, finding.code, &Finding::code) > 0);
  if (finding.code == "deadlock") RC_ASSERT(can_get_stuck(recording.scenario(), witness->rules));
}

// It makes calls, all are accepted, and it can finish.
void require_a_pass(Recording& recording) {
  RC_PRE(recording.pairing().refusals().empty() && !recording.pairing().matches().empty());
  RC_PRE(!can_get_stuck(recording.scenario(), kFewestWaits));
  recording.finish();
}

TEST(Check, FindsTheDeadlocksThatARunEscaped) {
  expect_holds(Shape::replayable, 4, [](const Scenario& scenario, std::uint64_t /*seed*/) {
    Recording recording(scenario);
    require_a_pass(recording);
    const Report report = check_trace(recording.trace(), CheckOptions::strict());
    for (const Finding& finding : report.findings) assert_reproduces(finding, recording);

    const bool is_unsafe = can_get_stuck(scenario, strictest_rules());
    for (const std::string& unknown : report.unknowns) RC_LOG() << unknown << '\n';
    RC_ASSERT(is_unsafe == (report.verdict != Verdict::clean));
    Rules in_order = scenario.rules;
    in_order.slots_go_in_order = true;
    RC_ASSERT(is_unsafe || !can_get_stuck(scenario, in_order));
  });
}

TEST(Replay, RepeatsASeedAndItsWitnesses) {
  expect_holds(Shape::replayable, 16, [](const Scenario& scenario, std::uint64_t seed) {
    Recording recording(scenario);
    require_a_pass(recording);
    const Exploration exploration{.seed = seed / 2, .count = 6, .is_strict = true};
    const auto outcome = [](const Report& report) {
      std::vector<std::string> texts{
          std::to_string(report.replay.value_or(Report::Replay{}).digest.value_or(0))};
      for (const Finding& finding : report.findings)
        texts.push_back(finding.message + finding.schedule.value_or(""));
      return texts;
    };
    const Report report = explore_on_machine(recording.trace(), exploration);
    RC_ASSERT(outcome(report).front() != "0");
    RC_ASSERT(outcome(report) == outcome(explore_on_machine(recording.trace(), exploration)));
    for (const Finding& finding : report.findings) assert_reproduces(finding, recording);
  });
}

TEST(Races, AreThoseOfTheModel) {
  expect_holds(Shape::with_buffers, 5, [](const Scenario& scenario, std::uint64_t /*seed*/) {
    Recording recording(scenario);
    require_a_pass(recording);
    const std::set<std::pair<Site, Site>> races = reference_races(scenario);
    // These waits are not promised, so what only they keep apart may count as a race.
    const auto races_without = [&](Clause wait) {
      Scenario unblocked = scenario;
      unblocked.ignored_clause = wait.index;
      return reference_races(unblocked);
    };
    RaceSearch search{.key_of =
                          [](const Race& race) {
                            return hash_of(race.process, race.first.event, race.second.event);
                          },
                      .races_per_process_max = 1000};

    // Of several races on the same bytes, the search may report only one.
    std::set<int> racing_ranks;
    for (const auto& [first, second] : races) racing_ranks.insert(scenario.at(first).rank);
    for (const Race& race : find_races(recording.job(), search).found) {
      const std::pair<Site, Site> sites =
          std::minmax({recording.site_of({race.process, race.first.event}),
                       recording.site_of({race.process, race.second.event})});
      RC_LOG() << "found " << sites.first << " and " << sites.second << '\n';
      // As in `check`, it counts only if its witness reproduces it.
      search.schedule = parse_schedule(to_string(witness_of(race)));
      const bool is_confirmed = std::ranges::count(find_races(recording.job(), search).found,
                                                   search.key_of(race), search.key_of) != 0;
      if (is_confirmed != races.contains(sites)) {
        const bool is_possible = races_without("S6 pageable").contains(sites) ||
                                 races_without("M15 slots").contains(sites);
        RC_ASSERT(is_confirmed && is_possible);
      }
      if (is_confirmed) racing_ranks.erase(scenario.at(sites.first).rank);
    }
    RC_ASSERT(racing_ranks == std::set<int>{});
  });
}

}  // namespace
}  // namespace ranktape::model
