// For a pass whose answer does not depend on the order of steps.
#pragma once

#include <algorithm>

#include "sim/playback.hpp"

namespace ranktape {

// The more ranks, the shorter their turns, so that the work in flight fits the processor's cache.
class CheapestScheduler : public Scheduler {
 public:
  EventIndex events_per_turn(const Job& job) const override {
    constexpr EventIndex kEventsInFlight = 1536;
    constexpr EventIndex kTurnMin = 16;
    return std::clamp(kEventsInFlight / std::max<EventIndex>(job.workers.size(), 1), kTurnMin,
                      kShortTurn);
  }
};

}  // namespace ranktape
