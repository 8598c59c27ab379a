// How far each group of a running job has got, and who waits for whom, for `ranktape watch`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

// Of a process group, or of a communicator that is used without a framework.
struct GroupStatus {
  std::string name;
  Ranks members;
  std::uint64_t collectives = 0;  // that every member has entered
  std::uint64_t messages = 0;     // sent
  double rate = 0;                // of both, in a second, of late
  std::string latest;             // "all_reduce train.py:61"
  std::string wait;               // the oldest: "0, 2-3 for 1"; empty if nobody waits
  std::uint64_t waited_us = 0;

  // Ranks wait for each other all the time, and only a wait that lasts is news.
  bool is_held_up() const;
};

struct Status {
  std::string headline;             // "4 of 4 ranks recorded, 1 ended"
  std::vector<GroupStatus> groups;  // those that are held up first, then the busy ones
};

// Of the trace's jobs that still run, or else of its last one.
Status status_of(const Trace& trace, std::uint64_t now_us);

// A table of at most `rows_max` lines, which ends by saying what it left out.
std::string render_groups(const std::vector<GroupStatus>& groups, std::size_t rows_max);

}  // namespace ranktape
