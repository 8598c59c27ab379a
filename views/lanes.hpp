// A job's calls as a grid: a row for each set of ranks that did the same, and paired calls in one
// column.
//
// Ranks of a mesh do the same on different groups, peers and GPUs. So a cell names those by a slot,
// and each rank of a lane says what its slots hold. The fold loses only the other ranks' times,
// and the sizes of their uneven splits where no finding is about them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

inline constexpr std::int32_t kNoSlot = -1;

struct CellKind {
  enum class Sort : std::uint8_t { call, step, event, gap, end };

  Sort sort = Sort::call;
  Ref<Operation> form;  // in Lanes::forms, with no group, partner or device
  Ref<Stack> stack;
  std::int32_t group = kNoSlot;
  std::int32_t peer = kNoSlot;
  std::int32_t device = kNoSlot;
  std::int32_t finding = -1;  // the first of the report's that begins here
  bool disagrees = false;     // the calls that it is paired with are not all alike
  bool raised = false;

  auto operator<=>(const CellKind&) const = default;
};

struct Cell {
  std::uint32_t kind = 0;
  std::uint32_t likeness = 0;  // the kind by which it folds
  std::uint32_t column = 0;
  std::uint64_t number = 0;   // of the collective in its group, or of the step; 0 if it has none
  std::uint64_t time_us = 0;  // on the lane's first rank; 0 if not known
};

struct LaneMember {
  std::int32_t rank = 0;
  const History* history = nullptr;
  std::vector<std::int32_t> groups;  // indexes of Lanes::groups
  std::vector<std::int32_t> peers;   // global ranks
  std::vector<std::string> devices;
};

struct Lane {
  Ranks ranks;
  bool is_culprit = false;
  std::vector<LaneMember> members;  // none for the ranks that left no tape
  std::vector<Cell> cells;          // in ascending columns; the last is the ranks' end
};

struct LaneGroup {
  std::string label;
  Ranks members;  // empty if not known
};

struct Lanes {
  Catalog forms;
  std::vector<CellKind> kinds;
  std::vector<LaneGroup> groups;
  std::vector<Lane> lanes;  // the culprits' first, then those in which a finding begins
  std::uint32_t columns = 0;
  // The cell to show first: where the root cause begins, or else where the job ends.
  std::size_t focus_lane = 0;
  std::uint32_t focus_column = 0;
};

Lanes lanes_of(const Evidence& evidence, const Report& report);

// Nothing if the event is no call.
std::optional<std::uint32_t> column_of(const Lanes& lanes, const Evidence& evidence, Origin call);

// Gives each cell its column. Each tie joins two cells, numbered through all lanes in order.
struct Tie {
  std::uint32_t one = 0;
  std::uint32_t other = 0;
  bool is_message = false;
};
void assign_columns(std::vector<Lane>& lanes, const std::vector<Tie>& ties);

}  // namespace ranktape
