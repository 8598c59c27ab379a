#include "properties/jobs/generators.hpp"

#include <rapidcheck.h>

#include "properties/jobs/scenarios.hpp"

namespace ranktape::jobs {

// RapidCheck draws only the seed: its own draws would take most of a property's time.
rc::Gen<Scenario> scenarios(const Wanted& wanted) {
  const auto from_seed = [wanted](std::uint64_t seed) {
    Scenario scenario{draw_job(seed, wanted.ranks_max)};
    for (int count = 0; count < wanted.faults; ++count) add_fault(scenario, seed, wanted.kind);
    for (int count = 0; count < wanted.damage; ++count) add_damage(scenario, seed);
    return scenario;
  };
  const auto seeds =
      rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()));
  return rc::gen::shrink(rc::gen::map(seeds, from_seed), [](const Scenario& scenario) {
    return rc::seq::fromContainer(simplifications_of(scenario));
  });
}

}  // namespace ranktape::jobs
