// Plants faults in a correct job, and knows the truth about each.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "check/report.hpp"
#include "properties/jobs/program.hpp"

namespace ranktape::jobs {

struct Truth {
  FaultKind kind = FaultKind::collective_mismatch;
  Ranks ranks;             // where the fault is; to blame any other is wrong
  bool is_tie = false;     // as many ranks could be on the other side, so nobody need be blamed
  int step = 0;            // from 1; 0 is the set-up
  std::uint32_t line = 0;  // 0 if no line is at fault
  std::optional<std::uint64_t> collective;  // its number in its group, from 1
};

// Changes one phase of some roles.
struct Edit {
  std::vector<int> roles;  // ascending
  int phase = 0;
  std::function<void(Actions&)> apply;
};

Actions edited_actions(const Program& program, std::span<const Edit> edits, int role, int phase);

struct PlantedFault {
  Truth truth;
  std::vector<Edit> edits;
  bool may_go_unnoticed = false;  // NCCL carries on, with wrong data (M3)
};

// The finding's code, but for "skipped-call" and "extra-call".
std::string_view name_of(FaultKind kind);
// Throws std::invalid_argument, which lists the names.
FaultKind fault_named(std::string_view name);
// The codes that rightly describe it.
std::vector<std::string_view> codes_of(FaultKind kind);

// Changes the job, though not its size, so that it is likely to have a place for the fault.
void make_room(Blueprint& job, FaultKind kind);

// Nothing if the job has no place for it. Faults of one job need different `number`s, so that two
// ranks do not make the same mistake and outvote a third.
std::optional<PlantedFault> plant(const Program& program, const Fault& fault, int number = 0);

}  // namespace ranktape::jobs
