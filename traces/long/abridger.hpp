// Copies a tape without the routine events of some stretches, and counts what it leaves out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "traces/columns.hpp"
#include "traces/long/splices.hpp"
#include "traces/preface.hpp"

namespace ranktape {

// Events of a recording, by their indexes.
struct Stretch {
  EventIndex begin = 0;
  EventIndex end = 0;
};

class Abridger {
 public:
  // What lies outside these is left out, but for the lasting events. They ascend, and none begins
  // before the segments that were added so far end.
  void keep(std::vector<Stretch> stretches) { kept_ = std::move(stretches); }
  // Stops at that index, as if the tape ended there.
  void stop_at(EventIndex index) { limit_ = index; }

  // The tape's next segment. Throws DecodeError, after the events that are good.
  void add(const Columns& columns, bool is_abridged);
  EventIndex events_read() const { return next_; }
  bool is_done() const { return next_ >= limit_; }

  // One segment, in which an Omitted ends each stretch that was left out.
  Columns finish(bool is_dropped = false);

  const Splices& splices() const { return splices_; }

 private:
  class Pass;

  struct Thread {
    std::uint32_t depth = 0;  // of NCCL groups
    bool is_group_kept = false;
    bool awaits_return = false;
  };
  struct Setter {
    EventIndex index = 0;
    Event event;
  };

  void put(const Event& event);
  void end_omission();
  void count(Counted what, std::uint64_t count, std::uint32_t id = 0, std::int32_t peer = 0,
             std::int32_t tag = 0);

  std::vector<Stretch> kept_;
  EventIndex limit_ = ~EventIndex{0};
  EventIndex next_ = 0;
  ColumnBuilder builder_;
  std::unordered_set<std::uint32_t> defined_;
  bool has_process_ = false;
  std::uint64_t time_us_ = 0;  // of the latest event that was put
  Splices splices_;
  std::string record_;

  // Of the omission under way.
  std::map<std::tuple<Counted, std::uint32_t, std::int32_t, std::int32_t>, std::uint64_t> tallies_;
  std::uint64_t late_messages_ = 0;                                   // calls outside spans
  std::uint64_t unsent_messages_ = 0;                                 // spans without calls
  std::map<std::pair<std::uint32_t, std::string>, Setter> settings_;  // the latest of each
  std::map<ThreadId, Thread> threads_;
  bool is_dropped_ = false;
};

}  // namespace ranktape
