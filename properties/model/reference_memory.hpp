// The reference model's reading of which bytes an instruction touches (M8).
#pragma once

#include "properties/model/reference_pairing.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

// Whether the two touch the same bytes, and one of them writes there. `one` is the earlier.
bool conflict(const Scenario& scenario, const Pairing& pairing, Site one, Site other);

}  // namespace ranktape::model
