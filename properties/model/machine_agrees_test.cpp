// The machine against the reference model. For a longer search, with a new seed:
//   RC_PARAMS="max_success=200000" build/default/properties/model/properties_test
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <sstream>

#include "properties/model/generators.hpp"
#include "properties/model/machine_run.hpp"
#include "properties/model/reference_model.hpp"
#include "properties/model/reference_pairing.hpp"

namespace ranktape::properties {
namespace {

constexpr int kSchedules = 4;

// RapidCheck reads its settings at first use. Those in the environment win.
const int kDefaultSettings = setenv("RC_PARAMS", "seed=1 max_success=3000", 0);

// A call that can finish early may do so before the machine hears of a partner that disagrees.
// What a mismatch does is undefined (M3), so the models are only compared when both know of it.
bool depends_on_arrival(const Scenario& scenario) {
  const Rules& rules = scenario.rules;
  return (!rules.collectives_wait_for_all || rules.send_buffer_bytes != 0) &&
         Pairing(scenario).has_mismatch();
}

void assert_machine_meets(const std::set<Fate>& fates, const Scenario& scenario,
                          std::uint64_t seed) {
  for (int schedule = 0; schedule < kSchedules; ++schedule) {
    const bool is_live = schedule % 2 == 1 && !depends_on_arrival(scenario);
    const MachineRun run = run_on_machine(
        scenario, is_live ? Feeding::interleaved : Feeding::all_first, seed + schedule);
    if (!fates.contains(run.fate)) {
      std::ostringstream text;
      text << "the machine " << run.fate << (is_live ? " (fed live)" : "");
      for (const Fate& fate : fates) text << "\nthe model   " << fate;
      RC_FAIL(text.str());
    }
    RC_ASSERT(run.fate.finishes || run.has_explanation);
  }
}

TEST(MachineAgainstModel, AgreesOnWhatCompletesUnderAnyStepOrder) {
  int total = 0;
  int finishing = 0;
  int mismatched = 0;
  int stuck_otherwise = 0;
  int schedule_dependent = 0;
  ASSERT_TRUE(rc::check([&] {
    const Scenario scenario = *scenarios();
    const std::set<Fate> fates = reference_fates(scenario);
    assert_machine_meets(fates, scenario, *seeds());

    ++total;
    const Fate& fate = *fates.begin();
    if (fates.size() > 1) ++schedule_dependent;
    if (fate.completed.size() < 4) return;  // too little happened to count
    if (fate.finishes) {
      ++finishing;
    } else {
      ++(Pairing(scenario).has_mismatch() ? mismatched : stuck_otherwise);
    }
  }));

  // Agreement means little if the generator drifts towards one kind of scenario.
  EXPECT_GT(finishing, total / 4);
  EXPECT_GT(stuck_otherwise, total / 10);
  EXPECT_GT(mismatched, total / 25);
  EXPECT_GT(schedule_dependent, total / 500);
}

struct Sabotage {
  const char* name;
  void (*apply)(Rules&);
};

class MachineUnderOtherRules : public testing::TestWithParam<Sabotage> {};

// The property can fail, and the generator reaches each rule.
TEST_P(MachineUnderOtherRules, IsCaught) {
  Scenario smallest;
  testing::internal::CaptureStderr();
  const bool holds = rc::check([&] {
    const Scenario scenario = *scenarios();
    Scenario sabotaged = scenario;
    GetParam().apply(sabotaged.rules);
    const std::set<Fate> fates = reference_fates(scenario);
    const std::uint64_t seed = *seeds();
    const auto agrees = [&](const Scenario& run) {
      return fates.contains(run_on_machine(run, Feeding::all_first, seed).fate);
    };
    if (agrees(scenario) && !agrees(sabotaged)) {
      smallest = scenario;
      RC_FAIL("they disagree");
    }
  });
  const std::string report = testing::internal::GetCapturedStderr();

  ASSERT_FALSE(holds);
  std::size_t instructions = 0;
  for (const Program& program : smallest.programs) instructions += program.size();
  EXPECT_GT(instructions, 0) << report;
  EXPECT_LE(instructions, 12) << report;
}

INSTANTIATE_TEST_SUITE_P(
    EachRule, MachineUnderOtherRules,
    testing::Values(Sabotage{"M15", [](Rules& rules) { rules.send_buffer_bytes = 0; }},
                    Sabotage{"M16", [](Rules& rules) { rules.collectives_wait_for_all = true; }},
                    Sabotage{"M17_peers", [](Rules& rules) { rules.peer_connect_blocks = false; }},
                    Sabotage{"M17_collectives",
                             [](Rules& rules) { rules.collective_connect_blocks = false; }},
                    Sabotage{"M18", [](Rules& rules) { rules.queue_depth = 0; }},
                    Sabotage{"G10", [](Rules& rules) { rules.kernel_slots = 1; }},
                    Sabotage{"G11", [](Rules& rules) { rules.implicit_launch_order = false; }},
                    Sabotage{"G12", [](Rules& rules) { rules.free_blocks = false; }}),
    [](const auto& sabotage) { return sabotage.param.name; });

}  // namespace
}  // namespace ranktape::properties
