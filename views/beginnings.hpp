// What a report's findings say about the tapes of one job.
#pragma once

#include <optional>

#include "check/evidence.hpp"

namespace ranktape {

// The event at which the finding begins on this tape. The tape's size stands for its end.
std::optional<EventIndex> beginning_on(const History& history, const Finding& finding);

// Those that begin on one of its tapes.
std::vector<const Finding*> findings_in(const Evidence& evidence, const Report& report);

Ranks culprits_in(const Evidence& evidence, const Report& report);

// Where the process was last known to be: its exception, its call to exit, or where it was seen.
Ref<Stack> last_stack(const History& history);

}  // namespace ranktape
