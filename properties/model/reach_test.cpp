// Agreement means little if the generator misses a rule, or drifts towards one kind of scenario.
// These tests have seeds of their own, and --gtest_output=json shows what they counted.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>
#include <string>

#include "properties/model/generators.hpp"
#include "properties/model/machine_run.hpp"
#include "properties/model/reference_model.hpp"
#include "properties/model/well_formed.hpp"

namespace ranktape::model {
namespace {

// A scenario in which the machine is held against the model, with the model's account of it.
struct Case {
  Scenario scenario;
  std::set<Fate> fates;
  Answers answers;
};

std::optional<Case> case_of(const Scenario& scenario) {
  const Pairing pairing(scenario);
  if (must_be_live(scenario) && depends_on_arrival(scenario, pairing)) return std::nullopt;
  const std::optional<std::set<Fate>> fates = reference_fates(scenario, Search::contended_moves);
  if (!fates) return std::nullopt;
  return Case{scenario, *fates, pairing.answers()};
}

bool is_decided_by(std::size_t clause, const Case& known) {
  Scenario ignoring = known.scenario;
  ignoring.ignored_clause = clause;
  if (!has_only_live_handles(ignoring)) return true;
  return Pairing(ignoring).answers() != known.answers ||
         reference_fates(ignoring, Search::contended_moves).value_or(known.fates) != known.fates;
}

const std::vector<Case>& cases() {
  static const std::vector<Case> kCases = [] {
    std::vector<Case> made;
    for (std::uint64_t seed = 0; made.size() < 3000; ++seed) {
      if (std::optional<Case> one = case_of(write_scenario(Shape::any, seed)))
        made.push_back(std::move(*one));
    }
    return made;
  }();
  return kCases;
}

TEST(Scenarios, ReachEveryClauseAndShrinkToIt) {
  constexpr int kCasesMin = 3;
  constexpr std::size_t kShrunkLinesMax = 12;
  for (std::size_t clause = 0; clause < kClauses.size(); ++clause) {
    std::vector<const Case*> decided;
    int tried = 0;
    for (const Case& known : cases()) {
      if (decided.size() == kCasesMin) break;
      ++tried;
      if (is_decided_by(clause, known)) decided.push_back(&known);
    }
    EXPECT_EQ(decided.size(), kCasesMin) << kClauses[clause];
    if (decided.empty()) continue;

    const Scenario smallest =
        rc::shrinkable::findLocalMin(shrinkable(decided.front()->scenario),
                                     [&](const Scenario& smaller) {
                                       const std::optional<Case> known = case_of(smaller);
                                       return known && is_decided_by(clause, *known);
                                     })
            .first;
    EXPECT_LE(smallest.sites().size(), kShrunkLinesMax) << kClauses[clause] << '\n' << smallest;
    RecordProperty(kClauses[clause], "1 in " + std::to_string(tried / decided.size()) +
                                         ", shrunk from " +
                                         std::to_string(decided.front()->scenario.sites().size()) +
                                         " lines to " + std::to_string(smallest.sites().size()));
  }
}

class Census {
 public:
  void count(const std::string& kind, bool applies) { counts_[kind] += applies ? 1 : 0; }
  void expect_percent(double least, const std::string& kind, int total) {
    const double percent = 100.0 * counts_[kind] / total;
    testing::Test::RecordProperty(kind, std::to_string(percent));
    EXPECT_GE(percent, least) << kind;
  }

 private:
  std::map<std::string, int> counts_;
};

TEST(Scenarios, EndInEveryWay) {
  Census census;
  for (const Case& known : cases()) {
    const Fate& fate = *known.fates.begin();
    const bool is_busy = fate.completed.size() >= 4;
    const bool is_mismatched = Pairing(known.scenario).has_mismatch();
    census.count("finishing", is_busy && fate.finishes);
    census.count("mismatched", is_busy && is_mismatched);
    census.count("stuck otherwise", is_busy && !fate.finishes && !is_mismatched &&
                                        !known.scenario.has(&Instruction::never_ends));
    census.count("up to the schedule", known.fates.size() > 1);
    census.count("live only", must_be_live(known.scenario));
  }
  const int total = std::ssize(cases());
  census.expect_percent(20, "finishing", total);
  census.expect_percent(3, "mismatched", total);
  census.expect_percent(7, "stuck otherwise", total);
  census.expect_percent(0.3, "up to the schedule", total);
  census.expect_percent(4, "live only", total);
}

bool finishes(Scenario scenario, const Rules& rules) {
  scenario.rules = rules;
  return std::ranges::all_of(
      reference_fates(scenario, Search::contended_moves).value_or(std::set{Fate{}}),
      &Fate::finishes);
}

TEST(Scenarios, ThatPassAreSafeOrNot) {
  constexpr int kTotal = 400;
  Census census;
  for (int seed = 0; seed < kTotal; ++seed) {
    const Scenario replayable = write_scenario(Shape::replayable, seed);
    const bool is_safe = finishes(replayable, strictest_rules());
    census.count("safe", is_safe);
    census.count("escaping a deadlock", !is_safe && finishes(replayable, kFewestWaits));
    const Scenario with_buffers = write_scenario(Shape::with_buffers, seed);
    if (!finishes(with_buffers, kFewestWaits)) continue;
    census.count(reference_races(with_buffers).empty() ? "free of races" : "racing", true);
  }
  census.expect_percent(20, "safe", kTotal);
  census.expect_percent(5, "escaping a deadlock", kTotal);
  census.expect_percent(20, "free of races", kTotal);
  census.expect_percent(20, "racing", kTotal);
}

}  // namespace
}  // namespace ranktape::model
