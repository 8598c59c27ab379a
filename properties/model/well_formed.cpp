#include "properties/model/well_formed.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "properties/model/reference_communicators.hpp"
#include "properties/model/reference_groups.hpp"

namespace ranktape::model {
namespace {

// In the order of the programs.
std::vector<Site> uses_of_dead_handles(const Scenario& scenario) {
  const Communicators communicators(scenario);
  std::map<Site, Site> group_ends;
  for (const Group& group : groups_of(scenario)) {
    for (const Site member : group.members) group_ends[member] = group.end;
  }
  std::set<std::pair<int, Handle>> closed;
  std::set<std::pair<int, Handle>> gone;
  std::vector<Site> found;
  for (const Site site : scenario.sites()) {
    const Instruction& user = scenario.at(site);
    if (!user.uses_comm()) continue;
    const Seat& seat = communicators.seat(user);
    const std::pair handle{user.rank, user.comm};
    const bool is_alive = seat.communicator >= 0 && !gone.contains(handle) &&
                          (user.is_ending() || !closed.contains(handle)) &&
                          (!seat.creation || group_ends.at(*seat.creation) < site);
    if (!is_alive ||
        (user.op == Op::shrink && (user.excluded >= std::ssize(communicators.members(seat)) ||
                                   user.excluded == communicators.place_of(user.rank, seat)))) {
      found.push_back(site);
      continue;
    }
    if (user.is_ending() || user.aborts()) closed.insert(handle);
    if (user.op == Op::destroy || user.op == Op::abort) gone.insert(handle);
  }
  return found;
}

bool ends_something_in_a_group(const Program& program) {
  std::array<int, 2> depths{};
  for (const Instruction& instruction : program) {
    int& depth = depths[instruction.is_on_helper ? 1 : 0];
    if (instruction.op == Op::group_start) ++depth;
    if (instruction.op == Op::group_end && depth > 0) --depth;
    if ((instruction.is_ending() || instruction.aborts() || instruction.op == Op::destroy_stream) &&
        depths[0] + depths[1] != 0)
      return true;
  }
  return false;
}

// A thread that is the first to use a communicator is taken for an independent one.
bool helper_follows(const Program& program) {
  std::set<std::pair<int, Handle>> used;
  for (const Instruction& call : program) {
    if (call.op != Op::call) continue;
    if (call.is_on_helper && !used.contains({call.rank, call.comm})) return false;
    const bool surely_counts = call.signature.count != 0 && call.signature.peer <= 0 &&
                               call.signature.type != DataType::invalid &&
                               call.signature.reduction != Reduction::invalid;  // M2, M5
    if (surely_counts) used.emplace(call.rank, call.comm);
  }
  return true;
}

bool is_defined(const Group& group, const Scenario& scenario, const Communicators& communicators) {
  std::set<Handle> handles;
  std::set<bool> creation_modes;
  bool derives = false;
  bool has_derived = false;
  bool has_non_blocking = false;
  bool has_local_call = false;
  for (const Site site : group.members) {
    const Instruction& member = scenario.at(site);
    if (member.is_creation()) {
      creation_modes.insert(member.is_blocking);
      derives = derives || member.op != Op::create;
      continue;
    }
    const Seat& seat = communicators.seat(member);
    handles.insert(member.comm);
    has_derived = has_derived || seat.is_derived;
    has_non_blocking = has_non_blocking || !seat.is_blocking;
    has_local_call =
        has_local_call || member.signature.count == 0 || communicators.members(seat).size() == 1;
  }
  // G6 orders by a hash that only NCCL knows. G8 is silent on calls that launch nothing, and on
  // whose mode counts in a split or a shrink.
  const bool may_mix = !creation_modes.empty() || (has_non_blocking && handles.size() > 1);
  return !(has_derived && handles.size() > 1) && !(may_mix && has_local_call) &&
         !(derives && creation_modes.size() > 1);
}

}  // namespace

bool has_only_live_handles(const Scenario& scenario) {
  return uses_of_dead_handles(scenario).empty();
}

std::optional<Scenario> well_formed(Scenario scenario) {
  const auto is_open = [](const Group& group) { return group.end == kNobody; };
  if (std::ranges::any_of(groups_of(scenario), is_open) ||
      std::ranges::any_of(scenario.programs, ends_something_in_a_group)) {
    return std::nullopt;
  }
  for (std::vector<Site> dead; !(dead = uses_of_dead_handles(scenario)).empty();) {
    std::ranges::reverse(dead);
    for (const Site site : dead) {
      Program& program = scenario.programs[site.host];
      program.erase(program.begin() + site.line);
    }
  }
  if (!std::ranges::all_of(scenario.programs, helper_follows)) return std::nullopt;
  const Communicators communicators(scenario);
  for (const Group& group : groups_of(scenario)) {
    if (!is_defined(group, scenario, communicators)) return std::nullopt;
  }
  return scenario;
}

}  // namespace ranktape::model
