// A second opinion on the machine, written from the rules alone and sharing no logic with sim/.
//
// The machine builds a graph. This model interprets: hosts step through their programs, work waits
// in queues, and every question is answered by looking at everything again. It is slow on purpose.
#pragma once

#include <set>

#include "properties/model/scenario.hpp"

namespace ranktape::properties {

// Every way in which the scenario can end. Only a limit on kernel slots (G10) makes it several.
std::set<Fate> reference_fates(const Scenario& scenario);

}  // namespace ranktape::properties
