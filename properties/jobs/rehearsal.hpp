// How far each rank of a faulty job gets, by running their scripts on the machine.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "properties/jobs/script.hpp"

namespace ranktape::jobs {

struct Progress {
  EventIndex events = ~EventIndex{0};         // of its script
  Departure departure = Departure::finished;  // `none` if it is stuck in its last event
  std::set<EventIndex> unfinished;            // calls
  bool was_refused = false;                   // its last event, a creation, failed (O1)
};

// By rank. The GPUs have a good day: small sends are buffered, and kernels run side by side.
std::vector<Progress> rehearse(const Program& program, std::span<const Edit> edits,
                               Vocabulary& words);

}  // namespace ranktape::jobs
