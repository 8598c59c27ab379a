// The device memory that an event's work touches.
#pragma once

#include <vector>

#include "sim/machine.hpp"

namespace ranktape {

// For a Call, a Copy or an Access. What is not known for certain is left out.
std::vector<Region> regions_of(const Machine& machine, ProcessId process, const EventBody& event);

}  // namespace ranktape
