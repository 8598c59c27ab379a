// The numbers by which users know calls and steps, on tapes that leave some of them out.
#pragma once

#include <cstdint>

#include "check/groups.hpp"

namespace ranktape {

// How many of the group's collectives the member's tape leaves out before the event at `index`.
std::uint64_t collectives_omitted(const Group& group, const Group::Member& member,
                                  EventIndex index);
// The same for a group, or else a communicator, that this event's call is on.
std::uint64_t collectives_omitted(const History& history, const Group* group, EventIndex call);

// The sends to that rank of the group, or of the communicator, that came before this one.
std::uint64_t sends_omitted(const Catalog& catalog, const History& history, EventIndex send);

// Among the forward passes of all models, from 1: the latest to begin before `index`.
std::uint64_t forward_passes_before(const History& history, EventIndex index);

// The calls that were dropped from the tape's beginning, and so have not been checked.
std::uint64_t calls_dropped(const History& history);

bool omits_between(const History& history, EventIndex begin, EventIndex end);

}  // namespace ranktape
