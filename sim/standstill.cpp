#include "sim/standstill.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <unordered_map>

namespace ranktape::sim {
namespace {

using Processes = std::deque<ProcessState>;

const Member* member_at(const MeetingState& meeting, std::size_t seat) {
  const std::int32_t rank = meeting.rank_at(seat);
  return rank == kNoPeer ? nullptr : meeting.communicator->members[rank];
}

bool is_missing(const Seat& seat) { return !seat.call || seat.is_withdrawn; }

// The waits that keep a rank from making its call. None if it is free to, or if we cannot tell.
std::vector<Ticket> blockers_of(const Member* member, const Processes& processes) {
  if (member == nullptr || member->has_ended) return {};
  const Host& host = processes[member->process].host();
  if (member->lane != kNoIndex) return host.blockers_of_lane(member->lane);
  // Nobody has used it yet. Its creator will, unless it made several ranks for other threads.
  const std::vector<Member*>& members = member->communicator->members;
  const bool has_sibling = std::any_of(members.begin(), members.end(), [&](const Member* other) {
    return other != nullptr && other != member && other->process == member->process;
  });
  return has_sibling ? std::vector<Ticket>{} : host.blockers_of_thread(member->creator);
}

Meeting describe(const MeetingState& state, const Graph& graph) {
  Meeting meeting{state.kind, state.communicator->index, state.position};
  for (std::size_t index = 0; index < state.seats.size(); ++index) {
    Party& party = meeting.parties.emplace_back(Party{state.rank_at(index)});
    if (const Member* member = member_at(state, index)) {
      party.process = member->process;
      party.comm = member->comm;
    }
    if (const Seat& seat = state.seats[index]; !is_missing(seat)) {
      party.call = seat.call;
      party.has_started = graph.is_reached(seat.start);
    }
  }
  return meeting;
}

// Who waits for whom among the unreached points. To the graph's own dependencies it adds that a
// missing call waits for whatever blocks its host.
class WaitGraph {
 public:
  struct Arc {
    std::uint32_t to = 0;
    std::uint32_t seat = kNoIndex;  // where it leaves a meeting
    std::optional<OpenWait> open_wait;
  };
  struct Hop {
    Ticket ticket;
    std::uint32_t seat = kNoIndex;
    std::optional<OpenWait> open_wait;
  };
  using Cycle = std::vector<Hop>;

  // Points with the `followed` mark wait too; otherwise eager waits and answers are left out.
  WaitGraph(const Shared& shared, const Processes& processes, Mark followed)
      : shared_(shared), processes_(processes), tickets_(shared.graph.unreached()) {
    if (!tickets_.empty()) nodes_.resize(tickets_.back().slot + 1);
    for (std::uint32_t node = 0; node < tickets_.size(); ++node) nodes_[tickets_[node].slot] = node;
    unmet_.resize(tickets_.size());
    for (std::uint32_t node = 0; node < tickets_.size(); ++node) {
      const Point& point = *shared.graph.find(tickets_[node]);
      const bool is_optional = point.mark == Mark::eager_wait || point.mark == Mark::answer;
      if (!is_optional || point.mark == followed) add_arcs(node, point);
      first_arcs_.push_back(arcs_.size());
    }
    list_waiters();
  }

  // One cycle for each knot. What merely waits behind a cycle is left out.
  std::vector<Cycle> cycles() {
    const std::vector<bool> is_stuck = find_stuck();
    std::vector<bool> is_explained(tickets_.size());
    std::vector<Cycle> found;
    for (std::uint32_t first = 0; first < tickets_.size(); ++first) {
      if (!is_stuck[first] || is_explained[first]) continue;
      // A point's first dependencies are its own rank's earlier work, so this walk finds the
      // earliest cycle and not a later repeat of it.
      std::unordered_map<std::uint32_t, std::size_t> visited;
      Cycle path;
      std::uint32_t node = first;
      while (visited.emplace(node, path.size()).second) {
        const Arc arc = *std::ranges::find_if(arcs_of(node),
                                              [&](const Arc& each) { return is_stuck[each.to]; });
        path.push_back({tickets_[node], arc.seat, arc.open_wait});
        node = arc.to;
      }
      found.emplace_back(path.begin() + static_cast<std::ptrdiff_t>(visited[node]), path.end());
      for (std::vector<std::uint32_t> work{node}; !work.empty();) {
        const std::uint32_t next = work.back();
        work.pop_back();
        if (is_explained[next]) continue;
        is_explained[next] = true;
        work.insert(work.end(), waiters_of(next).begin(), waiters_of(next).end());
      }
    }
    return found;
  }

 private:
  std::span<const Arc> arcs_of(std::uint32_t node) const {
    return {arcs_.data() + first_arcs_[node], arcs_.data() + first_arcs_[node + 1]};
  }
  std::span<const std::uint32_t> waiters_of(std::uint32_t node) const {
    return {waiters_.data() + first_waiters_[node], waiters_.data() + first_waiters_[node + 1]};
  }

  // A counting sort of the arcs, by where they lead.
  void list_waiters() {
    first_waiters_.resize(tickets_.size() + 1);
    for (const Arc& arc : arcs_) ++first_waiters_[arc.to];
    std::partial_sum(first_waiters_.begin(), first_waiters_.end(), first_waiters_.begin());
    waiters_.resize(arcs_.size());
    for (std::uint32_t node = tickets_.size(); node-- > 0;) {
      for (const Arc& arc : arcs_of(node)) waiters_[--first_waiters_[arc.to]] = node;
    }
  }

  void add_arc(std::uint32_t node, Ticket target, std::uint32_t seat = kNoIndex,
               std::optional<OpenWait> open_wait = {}) {
    if (shared_.graph.is_reached(target)) return;
    arcs_.push_back({nodes_[target.slot], seat, open_wait});
    ++unmet_[node];
  }

  void add_arcs(std::uint32_t node, const Point& point) {
    if (point.mark == Mark::meeting) {
      add_meeting_arcs(node, shared_.meetings.all()[point.meeting]);
      return;
    }
    for (const Dependency& dependency : shared_.graph.dependencies_of(tickets_[node])) {
      add_arc(node, dependency.before, kNoIndex, dependency.open_wait);
    }
    if (point.slot_use == Point::SlotUse::takes && point.phase == Point::Phase::waiting &&
        unmet_[node] == 0) {
      const Pool& pool = shared_.graph.pool_of(tickets_[node]);
      if (pool.holders.size() < pool.capacity) return;
      for (const Ticket holder : pool.holders)
        add_arc(node, holder, kNoIndex, OpenWait::kernel_slot);
      unmet_[node] = 1;  // any one of them frees a slot
    }
  }

  void add_meeting_arcs(std::uint32_t node, const MeetingState& meeting) {
    const Ticket ticket = tickets_[node];
    for (std::uint32_t index = 0; index < meeting.seats.size(); ++index) {
      if (ticket == meeting.root_started && meeting.rank_at(index) != meeting.first.peer) continue;
      const Seat& seat = meeting.seats[index];
      if (seat.call) {
        add_arc(node, ticket == meeting.all_issued ? seat.issued : seat.start, index);
        continue;
      }
      for (const Ticket blocker : blockers_of(member_at(meeting, index), processes_)) {
        add_arc(node, blocker, index);
      }
    }
  }

  // Assumes that every call which can still be made will be, and sees what is left.
  std::vector<bool> find_stuck() {
    std::vector<bool> is_stuck(tickets_.size(), true);
    std::vector<std::uint32_t> work;
    for (std::uint32_t node = 0; node < tickets_.size(); ++node) {
      if (unmet_[node] == 0) work.push_back(node);
    }
    while (!work.empty()) {
      const std::uint32_t node = work.back();
      work.pop_back();
      is_stuck[node] = false;
      for (const std::uint32_t waiter : waiters_of(node)) {
        if (unmet_[waiter] > 0 && --unmet_[waiter] == 0) work.push_back(waiter);
      }
    }
    return is_stuck;
  }

  const Shared& shared_;
  const Processes& processes_;
  std::vector<Ticket> tickets_;
  std::vector<std::uint32_t> nodes_;  // by the ticket's slot
  // Each node's share of a list runs from its own first to the next node's.
  std::vector<Arc> arcs_;
  std::vector<std::uint32_t> first_arcs_ = {0};
  std::vector<std::uint32_t> waiters_;
  std::vector<std::uint32_t> first_waiters_;
  std::vector<std::uint32_t> unmet_;
};

Deadlock describe(const WaitGraph::Cycle& cycle, const Shared& shared) {
  Deadlock deadlock;
  for (std::size_t at = 0; at < cycle.size(); ++at) {
    const Point& point = *shared.graph.find(cycle[at].ticket);
    deadlock.needs_eager_wait |= point.mark == Mark::eager_wait;
    if (point.is_step || point.mark == Mark::host_wait) deadlock.events.push_back(point.origin());
    if (const std::optional<OpenWait> wait = cycle[at].open_wait; wait && !deadlock.needs(*wait)) {
      deadlock.open_waits.push_back(*wait);
    }
    if (point.mark != Mark::meeting) continue;

    const MeetingState& state = shared.meetings.all()[point.meeting];
    Link link{.meeting = describe(state, shared.graph)};
    const Ticket before = cycle[(at + cycle.size() - 1) % cycle.size()].ticket;
    const ProcessId waiting = shared.graph.find(before)->process;
    for (std::size_t seat = 0; seat < state.seats.size(); ++seat) {
      const bool is_candidate = seat != cycle[at].seat && state.seats[seat].call.process == waiting;
      if (state.seats[seat].complete == before || (is_candidate && !link.waiter.call)) {
        link.waiter = link.meeting.parties[seat];
      }
    }
    link.awaited = link.meeting.parties[cycle[at].seat];
    deadlock.links.push_back(std::move(link));
  }
  return deadlock;
}

// The earliest meeting that passes `test` on each communicator, and on each of its channels.
template <class Test>
std::vector<const MeetingState*> earliest(const Shared& shared, Test test) {
  using Key = std::tuple<std::uint32_t, MeetingKind, std::int32_t, std::int32_t, std::int32_t>;
  std::map<Key, const MeetingState*> firsts;
  for (const MeetingState& meeting : shared.meetings.all()) {
    if (!meeting.is_live || !test(meeting)) continue;
    const MeetingState*& first = firsts[{meeting.communicator->index, meeting.kind, meeting.sender,
                                         meeting.receiver, meeting.tag}];
    if (first == nullptr || meeting.position < first->position) first = &meeting;
  }
  std::vector<const MeetingState*> meetings;
  meetings.reserve(firsts.size());
  for (const auto& [key, meeting] : firsts) meetings.push_back(meeting);
  return meetings;
}

}  // namespace

Standstill find_standstill(const Shared& shared, const Processes& processes) {
  Standstill standstill;
  const auto is_mismatched = [](const MeetingState& meeting) { return meeting.is_mismatched; };
  for (const MeetingState* meeting : earliest(shared, is_mismatched)) {
    standstill.mismatches.push_back(describe(*meeting, shared.graph));
  }

  for (const Mark followed : {Mark::none, Mark::eager_wait}) {
    for (const WaitGraph::Cycle& cycle : WaitGraph(shared, processes, followed).cycles()) {
      standstill.deadlocks.push_back(describe(cycle, shared));
    }
    if (!standstill.deadlocks.empty() || !shared.graph.has_unreached(Mark::eager_wait)) break;
  }

  const auto lacks_calls = [](const MeetingState& meeting) {
    return !meeting.is_mismatched &&
           std::any_of(meeting.seats.begin(), meeting.seats.end(), is_missing) &&
           !std::all_of(meeting.seats.begin(), meeting.seats.end(), is_missing);
  };
  for (const MeetingState* meeting : earliest(shared, lacks_calls)) {
    Absence& absence = standstill.absences.emplace_back(Absence{describe(*meeting, shared.graph)});
    for (std::size_t seat = 0; seat < meeting->seats.size(); ++seat) {
      if (is_missing(meeting->seats[seat]) &&
          blockers_of(member_at(*meeting, seat), processes).empty()) {
        absence.free_parties.push_back(absence.meeting.parties[seat]);
      }
    }
  }
  return standstill;
}

std::vector<Ticket> find_impossible_answers(const Shared& shared, const Processes& processes) {
  std::vector<Ticket> answers;
  if (!shared.graph.has_unreached(Mark::answer)) return answers;
  for (const WaitGraph::Cycle& cycle : WaitGraph(shared, processes, Mark::answer).cycles()) {
    for (const WaitGraph::Hop& hop : cycle) {
      if (shared.graph.find(hop.ticket)->mark == Mark::answer) answers.push_back(hop.ticket);
    }
  }
  return answers;
}

}  // namespace ranktape::sim
