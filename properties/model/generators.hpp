// Random scenarios.
#pragma once

#include <rapidcheck/Gen.h>

#include <cstdint>

#include "properties/model/scenario.hpp"

namespace ranktape::properties {

// Random instructions would nearly always be stuck at once. So a scenario is a series of phrases
// that all ranks follow in one order, with a few slips by single ranks on top.
//
// Left out: all_to_all, gather and scatter (M9), receives from any source, communicators that are
// split or ended, queries, and a second thread or device in a process.
rc::Gen<Scenario> scenarios();

// Any 64 bits. They do not shrink.
rc::Gen<std::uint64_t> seeds();

}  // namespace ranktape::properties
