// Relates the indexes of a recording to those of a copy that leaves stretches out.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "traces/events.hpp"

namespace ranktape {

class Splices {
 public:
  // Both ascend from call to call.
  void add(EventIndex origin, EventIndex place) {
    if (runs_.empty() || end() != origin || runs_.back().place + runs_.back().length != place) {
      runs_.push_back({origin, place});
    }
    ++runs_.back().length;
  }

  // Past the recording's last event that was copied.
  EventIndex end() const { return runs_.empty() ? 0 : runs_.back().origin + runs_.back().length; }

  std::optional<EventIndex> place_of(EventIndex origin) const {
    const Run* run = run_before(origin);
    if (run == nullptr || origin - run->origin >= run->length) return std::nullopt;
    return run->place + (origin - run->origin);
  }

  // The copy's length at the moment when the recording had this one.
  EventIndex length_at(EventIndex length) const {
    const Run* run = run_before(length);
    if (run == nullptr) return 0;
    // A tape may have grown since it was read.
    return run->place + (run == &runs_.back() ? length - run->origin
                                              : std::min(length - run->origin, run->length));
  }

  // An event from within an omission is taken for the next one that was copied.
  EventIndex origin_of(EventIndex place) const {
    const auto run = std::ranges::find_if(
        runs_, [&](const Run& each) { return place < each.place + each.length; });
    if (run == runs_.end()) return end() - std::min<EventIndex>(end(), 1);
    return run->origin + (place - std::min(place, run->place));
  }

 private:
  struct Run {
    EventIndex origin = 0;
    EventIndex place = 0;
    EventIndex length = 0;
  };

  const Run* run_before(EventIndex origin) const {
    const auto after = std::ranges::upper_bound(runs_, origin, {}, &Run::origin);
    return after == runs_.begin() ? nullptr : &*std::prev(after);
  }

  std::vector<Run> runs_;
};

}  // namespace ranktape
