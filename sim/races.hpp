// Two pieces of work that touch one buffer, at least one of them writing, in no guaranteed order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "sim/schedule.hpp"
#include "sim/types.hpp"
#include "traces/job.hpp"

namespace ranktape {

struct Race {
  struct Side {
    EventIndex event = 0;
    StreamId stream = 0;
    bool writes = false;
  };

  ProcessId process = 0;
  Side first;  // in the order of launch
  Side second;
  std::uint64_t bytes = 0;      // that both cover
  bool is_after_reuse = false;  // in between, the memory was given to another tensor
};

struct RaceSearch {
  // Finds only the races that this run loses: the second begins before the first has ended.
  std::optional<Schedule> schedule;
  // Of a process's races with one key, only the first is found.
  std::function<std::uint64_t(const Race&)> key_of;
  std::size_t races_per_process_max = 16;
};

struct Races {
  std::vector<Race> found;    // by process, then in the tape's order
  bool is_cut_short = false;  // too many pairs were ordered only through other ranks
};

Races find_races(const Job& job, const RaceSearch& search);

// The run that keeps the race's first work unfinished for as long as it can.
Schedule witness_of(const Race& race);

// Whether that run begins the race's second work before its first has ended. It plays no further
// than it must, and keeps no order.
bool is_lost_by_witness(const Job& job, const Race& race);

}  // namespace ranktape
