// Scenarios that the checker once got wrong, and that are too rare for a short run to meet.
#include <array>

#include "properties/suite.hpp"

namespace ranktape::jobs {
namespace {

TEST(Regressions, StayRight) {
  constexpr Client kGloo = Client::pytorch_on_gloo;
  const std::array<std::pair<const char*, Scenario>, 9> scenarios{{
      {"an inner loop's rounds are no pattern",
       {{.pipeline = 4,
         .steps = 1,
         .layers = 3,
         .microbatches = 3,
         .is_sharded = true,
         .seed = 3134685364134776554U},
        {{FaultKind::skipped_call, 11779136872572037382U}}}},
      {"a rank inside its forward pass has skipped no backward pass",
       {{.client = kGloo, .experts = 2, .steps = 1, .seed = 4723696438541076761U},
        {{FaultKind::skipped_call, 1663447480304182500U}}}},
      {"nor has one that timed out there",
       {{.client = kGloo, .data = 5, .steps = 1, .has_ring = true, .seed = 14994190341427592967U},
        {{FaultKind::skipped_call, 8334697564743536949U},
         {FaultKind::message_mismatch, 3912527443563924970U}}}},
      {"the watchdog aborts for an earlier call too",
       {{.is_unstructured = true, .data = 5, .steps = 1, .seed = 688132532411357494U},
        {{FaultKind::message_mismatch, 15259181486798141596U}}}},
      {"a lost peer's place in a communicator is not its rank",
       {{.client = Client::native,
         .data = 1,
         .experts = 2,
         .pipeline = 3,
         .steps = 1,
         .seed = 7620166878940592689U},
        {},
        {{DamageKind::lost_tape, 12211006780227752409U}}}},
      {"a native rank's emptied tape is no job of its own",
       {{.client = Client::native,
         .data = 1,
         .tensor = 2,
         .pipeline = 2,
         .steps = 1,
         .seed = 9338767084842439329U},
        {},
        {{DamageKind::dropped_beginning, 7310480077899672942U}}}},
      {"a stage is not blamed by a neighbour outside its collective",
       {{.is_unstructured = true, .data = 1, .pipeline = 3, .seed = 2016960573247238657U},
        {{FaultKind::skipped_call, 10007295727757775291U}}}},
      {"a cut tape makes no rank wait for itself",
       {{.data = 1, .experts = 5, .steps = 1, .seed = 11945611196130736571U},
        {{FaultKind::rank_stalled, 13519498616914400085U}},
        {{DamageKind::cut_tail, 10935339173752698876U}}}},
      {"a loop over layers is no pattern in its first pass either",
       {{.client = kGloo,
         .pipeline = 3,
         .steps = 1,
         .layers = 3,
         .microbatches = 2,
         .is_sharded = true,
         .seed = 4910894212396249370U},
        {{FaultKind::skipped_call, 16998785122152466142U}}}},
  }};
  for (const auto& [name, scenario] : scenarios) {
    const Generated made = generate(scenario);
    const Report report = check_trace(made.trace);
    EXPECT_EQ(grade(report, made.truths, !scenario.damage.empty()).complaint(), "")
        << name << "\n"
        << render_text(report, {});
  }
}

}  // namespace
}  // namespace ranktape::jobs
