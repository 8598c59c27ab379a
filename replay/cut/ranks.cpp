#include "replay/cut/ranks.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "replay/cut/buffers.hpp"

namespace ranktape::cut {
namespace {

// How the places of one communicator, group or job close up.
class Places {
 public:
  Places() = default;
  template <class Stays>
  Places(const Roster& roster, const Stays& stays) {
    for (const std::int32_t rank : roster) now_.push_back(stays(rank) ? size_++ : kGone);
  }

  std::int32_t size() const { return size_; }
  std::int32_t old_size() const { return static_cast<std::int32_t>(now_.size()); }
  bool is_gone(std::int32_t old) const {
    return old >= 0 && old < old_size() && now_[old] == kGone;
  }

  // A number that was out of range stays so.
  std::int32_t of(std::int32_t old) const {
    if (old < 0) return old;
    return old < old_size() ? now_[old] : old - old_size() + size_;
  }

  // The first place to stay, going from `own` through `peer` and on round the ring.
  std::optional<std::int32_t> beyond(std::int32_t own, std::int32_t peer) const {
    if (own < 0 || own >= old_size() || is_gone(own)) return std::nullopt;
    const std::int32_t stride = (peer - own + old_size()) % old_size();
    while (is_gone(peer)) peer = (peer + stride) % old_size();
    return peer == own ? std::nullopt : std::optional(now_[peer]);
  }

  // For a list with an item for each place.
  template <class T>
  void filter(std::vector<T>& items) const {
    if (items.size() != now_.size()) return;
    std::vector<T> kept;
    for (std::int32_t place = 0; place < old_size(); ++place) {
      if (!is_gone(place)) kept.push_back(items[place]);
    }
    items = std::move(kept);
  }

 private:
  static constexpr std::int32_t kGone = -1;
  std::vector<std::int32_t> now_;
  std::int32_t size_ = 0;
};

Roster first_ranks(std::int32_t count) {
  Roster all(std::max(count, 0));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// What the tapes of one job share.
class JobPlan {
 public:
  JobPlan(const Job& job, const Rosters& rosters, const Ranks& ranks)
      : job_(job), rosters_(rosters), ranks_(ranks) {
    // A member that nothing names is taken for a rank without a tape, if there is such a rank.
    const Ranks recorded = job.recorded_ranks();
    keeps_strangers_ = std::ssize(recorded) >= job.world_size ||
                       std::any_of(ranks.begin(), ranks.end(), [&](std::int32_t rank) {
                         return rank < job.world_size &&
                                !std::binary_search(recorded.begin(), recorded.end(), rank);
                       });
    world_ = places_of(first_ranks(job.world_size));
  }

  bool keeps(std::int32_t rank) const {
    return rank == kStranger ? keeps_strangers_
                             : std::binary_search(ranks_.begin(), ranks_.end(), rank);
  }
  Places places_of(const Roster& roster) const {
    return {roster, [&](std::int32_t rank) { return keeps(rank); }};
  }
  const Places& world() const { return world_; }
  const Rosters& rosters() const { return rosters_; }

  const Places& of_communicator(std::uint32_t communicator) {
    const auto [found, is_new] = communicators_.try_emplace(communicator);
    if (is_new) found->second = places_of(rosters_.members(communicator));
    return found->second;
  }

  // A job that makes its default group again may number its ranks another way.
  const Places& of_later(const Identity& identity, std::size_t ordinal) {
    if (later_.empty()) find_later_numberings();
    return later_.at({ordinal, identity.rendezvous, identity.world_size});
  }

 private:
  using Numbering = std::tuple<std::size_t, std::uint64_t, std::int32_t>;

  void find_later_numberings() {
    std::map<Numbering, Roster> rosters;
    for (const Worker& worker : job_.workers) {
      std::size_t ordinal = 0;
      for (const Event& event : worker.tape->events) {
        const auto* identity = event.as<Identity>();
        if (identity == nullptr) continue;
        Roster& roster = rosters[{ordinal++, identity->rendezvous, identity->world_size}];
        roster.resize(std::clamp(identity->world_size, 0, job_.world_size), kStranger);
        if (identity->rank >= 0 && identity->rank < std::ssize(roster)) {
          roster[identity->rank] = worker.rank;
        }
      }
    }
    for (auto& [numbering, roster] : rosters) {
      bool is_as_at_first = std::ssize(roster) == job_.world_size;
      for (std::int32_t place = 0; place < std::ssize(roster); ++place) {
        is_as_at_first &= roster[place] == kStranger || roster[place] == place;
      }
      later_[numbering] = is_as_at_first ? world_ : places_of(roster);
    }
  }

  const Job& job_;
  const Rosters& rosters_;
  const Ranks& ranks_;
  bool keeps_strangers_ = false;
  Places world_;
  std::map<std::uint32_t, Places> communicators_;
  std::map<Numbering, Places> later_;
};

// Rewrites a copy of one tape. Each `edit` says whether the event stays.
class TapeEditor {
 public:
  TapeEditor(Catalog& catalog, JobPlan& plan, ProcessId process, const Worker& worker,
             Strays strays, RankCut& cut)
      : catalog_(catalog),
        plan_(plan),
        process_(process),
        worker_(worker),
        strays_(strays),
        cut_(cut),
        numbering_(&plan.world()),
        own_number_(worker.rank) {}

  std::vector<bool> run(Tape& tape) {
    std::vector<bool> goes(tape.events.size());
    for (const Event& event : tape.events) {
      const auto* complete = event.as<Complete>();
      if (complete && complete->source != kNoPeer) sources_[complete->call] = complete->source;
    }
    for (at_ = 0; at_ < tape.events.size(); ++at_) {
      Event& event = tape.events[at_];
      thread_ = event.thread;
      goes[at_] = !std::visit([&](auto& body) { return edit(body); }, event.body);
      // NCCL refuses a shrink that excludes nobody.
      if (const auto* shrink = event.as<CommShrink>();
          shrink && shrink->excluded.empty() &&
          !worker_.tape->events[at_].as<CommShrink>()->excluded.empty()) {
        event.body =
            CommSplit{shrink->comm, shrink->parent, 0, 0, shrink->is_blocking, shrink->stack};
      }
    }
    for (const EventIndex span : orphaned_spans_) goes[span] = true;
    return goes;
  }

 private:
  struct Seat {
    const Places* places = nullptr;  // null if the handle has no place
    std::int32_t rank = 0;
    bool stays = true;
  };
  struct GroupSeat {
    Places places;
    std::int32_t rank = 0;
  };

  Seat seat_of(CommId comm) {
    const Placement* placement = plan_.rosters().placement(process_, comm);
    if (placement == nullptr) return {};
    const bool has_place = placement->rank >= 0 && placement->rank < placement->size;
    return {has_place ? &plan_.of_communicator(placement->communicator) : nullptr, placement->rank,
            plan_.keeps(worker_.rank_in(comm, placement->device))};
  }

  bool keeps_device(std::int32_t device) {
    return !worker_.ranks_by_device.contains(device) ||
           std::any_of(
               worker_.ranks_by_comm.begin(), worker_.ranks_by_comm.end(), [&](const auto& handle) {
                 const Placement* own = plan_.rosters().placement(process_, handle.first);
                 return (own == nullptr || own->device == device) && plan_.keeps(handle.second);
               });
  }

  // False if the call is a message with nowhere to go.
  bool readdress(Signature& signature, const Places& places, std::int32_t own) const {
    if (!places.is_gone(signature.peer)) {
      signature.peer = places.of(signature.peer);
    } else if (!is_point_to_point(signature.function)) {
      signature.peer = 0;
    } else {
      const auto next =
          strays_ == Strays::passed_on ? places.beyond(own, signature.peer) : std::nullopt;
      if (!next) return false;
      signature.peer = *next;
    }
    return true;
  }

  template <class Made>
  bool edit_place(Made& made) {
    const Seat seat = seat_of(made.comm);
    if (seat.places != nullptr && seat.stays) {
      made.size = seat.places->size();
      made.rank = seat.places->of(seat.rank);
    }
    return seat.stays;
  }
  bool edit(CommCreate& made) { return edit_place(made); }
  bool edit(CommBound& bound) { return edit_place(bound); }

  bool edit(CommShrink& shrink) {
    const Places* places = seat_of(shrink.parent).places;
    if (places == nullptr) return true;
    std::erase_if(shrink.excluded, [&](std::int32_t rank) { return places->is_gone(rank); });
    for (std::int32_t& rank : shrink.excluded) rank = places->of(rank);
    return true;
  }

  bool edit(Call& call) {
    const Seat seat = seat_of(call.comm);
    if (seat.places == nullptr || !seat.stays) return seat.stays;
    const Places& places = *seat.places;
    Signature& signature = call.signature;
    if (const auto source = sources_.find(at_); source != sources_.end()) {
      if (places.is_gone(source->second)) {
        if (const auto span = spans_.find(thread_); span != spans_.end()) {
          orphaned_spans_.push_back(span->second);
        }
        ++cut_.messages_dropped;
        return false;
      }
      source->second = places.of(source->second);
    }
    const bool has_lost_peer = places.is_gone(signature.peer);
    if (!is_point_to_point(signature.function)) {
      move_rank(call, seat.rank, places.of(seat.rank));
      cut_.roots_moved += has_lost_peer;
      if (has_lost_peer && places.of(seat.rank) == 0) take_over_as_root(call);
      return readdress(signature, places, seat.rank);
    }
    // A message that is part of a collective, such as an all_to_all, has no other taker.
    const bool stays = !(has_lost_peer && in_collective_.contains(thread_)) &&
                       readdress(signature, places, seat.rank);
    if (has_lost_peer) ++(stays ? cut_.messages_passed_on : cut_.messages_dropped);
    return stays;
  }

  // The buffer that only a root uses was never there, and must not stand for the job's memory.
  static void take_over_as_root(Call& call) {
    if (call.signature.function == Function::broadcast) {
      call.send_address = call.receive_address;
    } else {
      (call.signature.function == Function::scatter ? call.send_address : call.receive_address) = 0;
    }
  }

  bool edit(Complete& complete) {
    if (complete.source != kNoPeer) complete.source = sources_.at(complete.call);
    return true;
  }

  bool edit(StreamCreate& made) { return keeps_device(made.device); }
  bool edit(Free& free) { return keeps_device(free.device); }
  bool edit(Synchronize& wait) {
    return wait.target != Target::device || keeps_device(static_cast<std::int32_t>(wait.id));
  }

  bool edit(Identity& identity) {
    if (identities_++ > 0) numbering_ = &plan_.of_later(identity, identities_ - 1);
    own_number_ = identity.rank;
    identity.rank = numbering_->of(identity.rank);
    identity.world_size = numbering_->size();
    return true;
  }

  bool edit(GroupJoin& join) {
    ProcessGroup group = catalog_[join.definition];
    Roster& members = group.members;
    const auto own = std::find(members.begin(), members.end(), own_number_) - members.begin();
    const Places places(members, [&](std::int32_t rank) { return !numbering_->is_gone(rank); });
    places.filter(members);
    for (std::int32_t& rank : members) rank = numbering_->of(rank);
    groups_[join.group] = {places, static_cast<std::int32_t>(own)};
    join.definition = catalog_.intern(std::move(group));
    return true;
  }

  bool edit(SpanBegin& begin) {
    spans_[thread_] = at_;
    if (!is_point_to_point(catalog_[begin.operation].signature.function)) {
      in_collective_.insert(thread_);
    }
    const auto [known, is_new] = operations_.try_emplace(begin.operation);
    if (is_new) known->second = edited(begin.operation);
    if (known->second) begin.operation = *known->second;
    return known->second.has_value();
  }

  bool edit(SpanEnd& /*end*/) {
    spans_.erase(thread_);
    in_collective_.erase(thread_);
    return true;
  }

  std::optional<Ref<Operation>> edited(Ref<Operation> ref) {
    Operation operation = catalog_[ref];
    const auto found = groups_.find(operation.group);
    if (found == groups_.end()) return ref;
    const auto& [places, own] = found->second;
    if (!readdress(operation.signature, places, own)) return std::nullopt;
    places.filter(operation.send_counts);
    places.filter(operation.receive_counts);
    const Function function = operation.signature.function;
    if (function == Function::all_to_all || function == Function::reduce_scatter ||
        function == Function::scatter) {
      places.filter(operation.inputs);
    }
    if (function == Function::all_to_all || function == Function::all_gather ||
        function == Function::gather) {
      places.filter(operation.outputs);
    }
    return catalog_.intern(std::move(operation));
  }

  template <class Other>
  static bool edit(Other& /*event*/) {
    return true;
  }

  Catalog& catalog_;
  JobPlan& plan_;
  ProcessId process_;
  const Worker& worker_;
  Strays strays_;
  RankCut& cut_;

  EventIndex at_ = 0;
  ThreadId thread_ = 0;
  const Places* numbering_;  // that of the latest Identity
  std::int32_t own_number_;
  std::size_t identities_ = 0;
  std::map<std::uint32_t, GroupSeat> groups_;
  std::map<Ref<Operation>, std::optional<Ref<Operation>>> operations_;
  std::map<ThreadId, EventIndex> spans_;  // those that are open
  std::set<ThreadId> in_collective_;
  std::map<EventIndex, std::int32_t> sources_;  // of receives from any source
  std::vector<EventIndex> orphaned_spans_;
};

// The lowest of the worker's ranks that stays.
std::optional<std::int32_t> surviving_rank(const Worker& worker, const JobPlan& plan) {
  std::set<std::int32_t> own{worker.rank};
  for (const auto& [comm, rank] : worker.ranks_by_comm) own.insert(rank);
  const auto first =
      std::find_if(own.begin(), own.end(), [&](auto one) { return plan.keeps(one); });
  return first == own.end() ? std::nullopt : std::optional(*first);
}

}  // namespace

RankCutter::RankCutter(Trace& trace) : trace_(trace), jobs_(split_into_jobs(trace)) {
  for (const Job& job : jobs_) rosters_.emplace_back(trace.catalog, job);
}

RankCut RankCutter::keep(const Ranks& ranks, Strays strays) const {
  RankCut cut;
  std::map<const Tape*, std::pair<Tape, std::vector<bool>>> kept;  // in the trace's order
  for (std::size_t number = 0; number < jobs_.size(); ++number) {
    const Job& job = jobs_[number];
    JobPlan plan(job, rosters_[number], ranks);
    for (ProcessId process = 0; process < job.workers.size(); ++process) {
      const Worker& worker = job.workers[process];
      const std::optional<std::int32_t> rank = surviving_rank(worker, plan);
      if (!rank) continue;
      auto& [tape, goes] = kept[worker.tape];
      tape = *worker.tape;
      if (tape.process.rank >= 0) tape.process.rank = plan.world().of(*rank);
      if (tape.process.world_size >= 0) tape.process.world_size = plan.world().size();
      goes = TapeEditor(trace_.catalog, plan, process, worker, strays, cut).run(tape);
      if (const Tape* launcher = worker.launcher; launcher && !kept.contains(launcher)) {
        kept[launcher] = {*launcher, std::vector<bool>(launcher->events.size())};
      }
    }
  }
  Tapes tapes;
  Omissions omissions;
  for (auto& [original, entry] : kept) {
    tapes.push_back(std::move(entry.first));
    omissions.push_back(std::move(entry.second));
  }
  cut.tapes = without(tapes, omissions);
  return cut;
}

}  // namespace ranktape::cut
