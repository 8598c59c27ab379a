// Keeps scenarios to what the rules define.
#pragma once

#include <optional>

#include "properties/model/scenario.hpp"

namespace ranktape::model {

// The scenario without its uses of handles that are not alive. Nothing, if it leaves a group open,
// or has one whose meaning the rules do not fix.
std::optional<Scenario> well_formed(Scenario scenario);

bool has_only_live_handles(const Scenario& scenario);

}  // namespace ranktape::model
