#include "replay/cut/rosters.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <optional>

#include "replay/cut/omissions.hpp"
#include "sim/machine.hpp"

namespace ranktape::cut {
namespace {

// Gives the machine the events that make communicators, and no others. Returns those events.
std::vector<Origin> create_all(const Job& job, Machine& machine) {
  std::vector<std::deque<EventIndex>> pending;
  for (const Worker& worker : job.workers) {
    machine.add_process();
    const std::vector<Event>& events = worker.tape->events;
    std::deque<EventIndex>& own = pending.emplace_back();
    for (EventIndex at = 0; at < events.size(); ++at) {
      if (is_one_of<CommCreate, CommSplit, CommShrink, CommBound>(events[at])) own.push_back(at);
    }
  }
  std::vector<Origin> submitted;
  // A child can be split only once its own split has heard from every rank.
  for (bool has_moved = true, is_patient = true; has_moved || std::exchange(is_patient, false);) {
    has_moved = false;
    for (ProcessId process = 0; process < pending.size(); ++process) {
      for (std::deque<EventIndex>& own = pending[process]; !own.empty(); own.pop_front()) {
        const Event& event = job.workers[process].tape->events[own.front()];
        const auto parent = machine.placement(process, creation_of(event).parent);
        if (is_patient && parent && parent->size == 0) break;
        machine.submit(submitted.emplace_back(Origin{process, own.front()}), 0, event.body);
        has_moved = true;
      }
    }
  }
  return submitted;
}

// The members as the framework tells them: those of the group that was being used or joined.
std::optional<Roster> told_members(const Catalog& catalog, const Worker& worker,
                                   EventIndex creation, const Placement& placement) {
  const std::vector<Event>& events = worker.tape->events;
  const Operation* operation = nullptr;
  bool is_past_spans = false;
  for (EventIndex at = creation; at-- > 0;) {
    if (events[at].thread != events[creation].thread && !events[at].as<GroupJoin>()) continue;
    if (const auto* begin = events[at].as<SpanBegin>(); begin && !is_past_spans) {
      operation = &catalog[begin->operation];
    }
    is_past_spans |= is_one_of<SpanBegin, SpanEnd>(events[at]);
    const auto* join = events[at].as<GroupJoin>();
    if (join == nullptr || (operation != nullptr && operation->group != join->group)) continue;
    const Roster& members = catalog[join->definition].members;
    if (std::ssize(members) == placement.size && members[placement.rank] == worker.rank) {
      return members;
    }
    const std::int32_t peer = operation != nullptr ? operation->signature.peer : kNoPeer;
    if (placement.size != 2 || peer < 0 || peer >= std::ssize(members)) break;
    return Roster(2, members[peer]);  // P5
  }
  return std::nullopt;
}

}  // namespace

Creation creation_of(const Event& event) {
  if (const auto* made = event.as<CommCreate>()) return {made->comm};
  if (const auto* made = event.as<CommSplit>()) return {made->comm, made->parent};
  if (const auto* made = event.as<CommShrink>()) return {made->comm, made->parent};
  return {};
}

Rosters::Rosters(const Catalog& catalog, const Job& job) {
  Machine machine;
  std::map<std::uint32_t, std::pair<Origin, Placement>> witnesses;
  for (const Origin origin : create_all(job, machine)) {
    const Worker& worker = job.workers[origin.process];
    const CommId comm = creation_of(worker.tape->events[origin.event]).comm;
    const std::optional<Placement> placement = machine.placement(origin.process, comm);
    if (!placement) continue;
    placements_[{origin.process, comm}] = *placement;
    Roster& members = members_[placement->communicator];
    members.resize(std::max<std::size_t>(members.size(), placement->size), kStranger);
    if (placement->rank < 0 || placement->rank >= placement->size) continue;
    members[placement->rank] = worker.rank_in(comm, placement->device);
    witnesses.try_emplace(placement->communicator, origin, *placement);
  }
  for (const auto& [communicator, witness] : witnesses) {
    Roster& members = members_[communicator];
    if (std::count(members.begin(), members.end(), kStranger) == 0) continue;
    const auto& [origin, placement] = witness;
    auto told = told_members(catalog, job.workers[origin.process], origin.event, placement);
    if (!told && placement.size == job.world_size) {
      Roster& all = told.emplace(members.size());
      std::iota(all.begin(), all.end(), 0);
      for (std::size_t place = 0; told && place < members.size(); ++place) {
        if (members[place] != kStranger && members[place] != (*told)[place]) told.reset();
      }
    }
    for (std::size_t place = 0; told && place < members.size(); ++place) {
      if (members[place] == kStranger) members[place] = (*told)[place];
    }
  }
}

const Placement* Rosters::placement(ProcessId process, CommId comm) const {
  const auto found = placements_.find({process, comm});
  return found == placements_.end() ? nullptr : &found->second;
}

}  // namespace ranktape::cut
