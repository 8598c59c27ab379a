// What dumps and logs say of a job, whichever of them it came from.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape::imports {

using GroupIndex = std::uint32_t;

enum class State : std::uint8_t { finished, unfinished, timed_out };

// One call. A large job has millions.
struct Entry {
  std::uint64_t number = 0;  // among its group's collectives, from 1; 0 for a message
  std::uint64_t time_us = 0;
  Ref<Operation> operation;  // with no group; none if nothing is known of the call
  Ref<Stack> stack;
  GroupIndex group = 0;
  State state = State::finished;
};

// How far a rank has come in a group's collectives, with or without entries to show for it.
struct Progress {
  std::uint64_t issued = 0;
  std::uint64_t finished = 0;  // decides only for calls that have no entry
};

struct RankRecord {
  Process process;
  Imported facts;
  std::vector<Entry> entries;               // in the rank's order; numbers ascend within a group
  std::map<GroupIndex, Progress> progress;  // without the groups where it is not known
  bool is_whole = false;                    // the entries begin with the rank's first call
  bool has_left = false;                    // it ended all of its communicators in good order
  std::string loss;                         // why its later calls could not be read
};

struct JobRecord {
  std::int32_t world_size = 0;
  std::vector<ProcessGroup> groups;
  std::vector<RankRecord> ranks;  // ascending, each rank at most once
};

}  // namespace ranktape::imports
