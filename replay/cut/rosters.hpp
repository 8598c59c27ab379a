// Who belongs to each of a job's communicators.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "sim/types.hpp"
#include "traces/job.hpp"

namespace ranktape::cut {

// A member that never joined, and that nothing else names.
inline constexpr std::int32_t kStranger = -1;

// Global ranks, in the order of a communicator or a group.
using Roster = std::vector<std::int32_t>;

class Rosters {
 public:
  Rosters(const Catalog& catalog, const Job& job);

  // Null for a handle that was never made. Its size is 0 if its split never finished.
  const Placement* placement(ProcessId process, CommId comm) const;
  const Roster& members(std::uint32_t communicator) const { return members_.at(communicator); }
  const std::map<std::uint32_t, Roster>& all() const { return members_; }

 private:
  std::map<std::pair<ProcessId, CommId>, Placement> placements_;
  std::map<std::uint32_t, Roster> members_;
};

// The handle that the event makes, and the one that it makes it from; 0 where there is none.
struct Creation {
  CommId comm = 0;
  CommId parent = 0;
};
Creation creation_of(const Event& event);

}  // namespace ranktape::cut
