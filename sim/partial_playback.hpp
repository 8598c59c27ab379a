// Playback for a question that the start of a job may answer.
#pragma once

#include <functional>

#include "sim/playback.hpp"

namespace ranktape {

// As `play`, but it gives up the rest of the tapes once `is_answered`, which it asks between turns.
Playback play_until(const Job& job, Machine& machine, Scheduler& scheduler,
                    const std::function<bool()>& is_answered);

}  // namespace ranktape
