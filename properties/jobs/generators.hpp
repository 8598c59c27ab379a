// RapidCheck's view of the scenarios. They shrink towards two ranks, one step and one fault.
#pragma once

#include <rapidcheck/Gen.h>

#include <optional>

#include "properties/jobs/blueprint.hpp"

namespace ranktape::jobs {

struct Wanted {
  int ranks_max = 64;
  int faults = 0;
  std::optional<FaultKind> kind;  // of each
  int damage = 0;
};

rc::Gen<Scenario> scenarios(const Wanted& wanted = {});

}  // namespace ranktape::jobs
