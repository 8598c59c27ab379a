#include "sim/process.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "sim/calls.hpp"

namespace ranktape::sim {
namespace {

constexpr std::size_t kGlooWorkers = 2;  // P9

bool is_blocking_creation(const EventBody& creation) {
  return std::visit(
      [](const auto& event) {
        if constexpr (requires { event.is_blocking; }) return event.is_blocking;
        return true;
      },
      creation);
}

// It sweeps out those that are over only when the list is full, since a host can be far ahead.
void note_wait(std::vector<Ticket>& waits, Ticket wait, const Graph& graph) {
  if (!waits.empty() && waits.back() == wait) return;
  if (waits.size() == waits.capacity()) {
    std::erase_if(waits, [&](Ticket each) { return graph.is_reached(each); });
    waits.reserve(2 * waits.size());
  }
  waits.push_back(wait);
}

}  // namespace

Outcome ProcessState::submit(Origin origin, ThreadId thread, const EventBody& event) {
  origin_.process = origin.process;  // copied whole, with its padding, it stalls the processor
  origin_.event = origin.event;
  thread_ = thread;
  host_.end_wait(origin, thread);
  const auto finished = [&](Target target, std::uint32_t id) {
    return streams_.finished(origin, target, id);
  };
  Outcome outcome;
  std::visit(Overloaded{
                 [&](const Call& made) { outcome = call(made); },
                 [&](const GroupStart&) { ++groups_[thread].depth; },
                 [&](const GroupEnd& made) { outcome = end_group(made.launches); },
                 [&](const CommCreate&) { outcome = create(event); },
                 [&](const CommSplit&) { outcome = create(event); },
                 [&](const CommShrink&) { outcome = create(event); },
                 [&](const CommBound& made) { shared_.communicators.bind(origin.process, made); },
                 [&](const CommEnd& made) { outcome = end_comm(made); },
                 [&](const WaitCall& made) {
                   const auto found = host_calls_.find(made.call);
                   if (found != host_calls_.end()) outcome = wait_for(found->second, Order::edge);
                 },
                 [&](const Complete& made) {
                   const auto found = host_calls_.find(made.call);
                   if (found != host_calls_.end() && graph_.is_reached(found->second)) {
                     host_calls_.erase(found);
                   }
                 },
                 [&](const StreamCreate& made) { streams_.create(made); },
                 [&](const StreamDestroy& made) { streams_.destroy(origin, made.stream); },
                 [&](const EventRecord& made) {
                   work_on(made.stream);
                   streams_.record_event(origin, gate(), made);
                 },
                 [&](const EventDestroy& made) { streams_.destroy_event(made.event); },
                 [&](const StreamWait& made) {
                   work_on(made.stream);
                   streams_.wait_for_event(origin, gate(), made);
                 },
                 [&](const Synchronize& made) {
                   outcome = wait_for(finished(made.target, made.id), Order::edge);
                 },
                 [&](const QueryDone& made) {
                   host_.learn(origin, thread, finished(made.target, made.id));
                 },
                 [&](const Copy& made) { outcome = copy(made); },
                 [&](const Work& made) {
                   work_on(made.stream);
                   add_work(made.stream);
                   if (made.kind == WorkKind::graph && groups_[thread].depth > 0) {
                     groups_[thread].is_from_graph = true;
                   }
                 },
                 [&](const Access& made) {
                   work_on(made.stream);
                   if (made.stream != 0) add_work(made.stream);
                 },
                 [&](const Omitted& made) {
                   for (const Tally& each : made.tallies) {
                     if (Member* member = shared_.communicators.find(origin.process, each.id)) {
                       member->omitted[{each.what, each.peer, each.tag}] += each.count;
                     }
                   }
                 },
                 [&](const Free& made) {
                   if (!shared_.rules.free_blocks) return;  // G12
                   const Dependency device{finished(Target::device, made.device), OpenWait::free};
                   outcome = wait_for({&device, 1});
                 },
                 [](const auto&) {},
             },
             event);
  return outcome;
}

Outcome ProcessState::call(const Call& event) {
  Member*& member = members_[event.comm];
  if (member == nullptr || !member->is_usable()) {
    member = shared_.communicators.find(origin_.process, event.comm);
  }
  if (member == nullptr || !member->is_usable()) return fail(Result::invalid_argument);
  const Communicator& communicator = *member->communicator;
  const Result result = check_arguments(event.signature, communicator.backend, communicator.size());
  if (result != Result::success) return fail(result);
  if (is_dropped(event.signature, communicator.backend)) return {};

  host_.drive(origin_, thread_, member->device, member->lane);
  if (communicator.backend == Backend::gloo) {
    run_on_host(*member, event);
    return {};
  }
  Group& group = groups_[thread_];
  const Queued queued{origin_, member, event};
  if (communicator.size() == 1 && !is_point_to_point(event.signature.function)) {
    Launches alone;
    launch({&queued, 1}, alone);  // M7: at once, even inside a group
    graph_.release(alone.kernels.front());
    return {};
  }
  group.calls.push_back(queued);
  return group.depth == 0 ? flush(group) : Outcome{};
}

Outcome ProcessState::create(const EventBody& event) {
  const Result result = shared_.communicators.check(origin_.process, event);
  if (result != Result::success) return fail(result);
  Group& group = groups_[thread_];
  group.creations.emplace_back(origin_, event);
  if (const auto* made = std::get_if<CommCreate>(&event)) {
    Device& device = devices_[made->device];
    device.has_two_ranks |=
        device.ranks_by_key.try_emplace(made->key, made->rank).first->second != made->rank;
  }
  return group.depth == 0 ? flush(group) : Outcome{};
}

// G7: an error is returned at once, and again by the outermost end.
Outcome ProcessState::fail(Result error) {
  Group& group = groups_[thread_];
  if (group.depth > 0) group.error = error;
  return {error};
}

Outcome ProcessState::end_group(bool launches) {
  Group& group = groups_[thread_];
  if (group.depth == 0) return {Result::invalid_usage};  // G1
  if (--group.depth > 0) return {};
  if (!launches) group.calls.clear();
  return flush(group);
}

Outcome ProcessState::flush(Group& group) {
  // G8
  std::array<bool, 2> has_mode{};
  for (const Queued& queued : group.calls) has_mode[queued.member->is_blocking] = true;
  for (const auto& [origin, event] : group.creations) {
    // Of a split or a shrink, it is not known whether the parent's mode counts or the child's.
    if (const auto* made = std::get_if<CommCreate>(&event)) has_mode[made->is_blocking] = true;
  }
  const bool mixes_modes = has_mode[0] && has_mode[1];
  const bool mixes_kinds = !group.calls.empty() && !group.creations.empty();

  Outcome outcome;
  if (group.error != Result::success) {
    outcome.result = group.error;
  } else if (mixes_modes || mixes_kinds) {
    outcome.result = Result::invalid_usage;
  } else {
    outcome = group.creations.empty() ? run_launches(group.calls, group.is_from_graph)
                                      : run_creations(group);
  }
  group.error = Result::success;
  group.is_from_graph = false;
  group.calls.clear();
  group.creations.clear();
  return outcome;
}

// C1: a blocking creation waits for every rank.
Outcome ProcessState::run_creations(const Group& group) {
  std::vector<Ticket> waits;
  for (const auto& [origin, event] : group.creations) {
    if (const auto* shrink = std::get_if<CommShrink>(&event); shrink && shrink->aborts_parent) {
      shared_.meetings.abort(*shared_.communicators.find(origin.process, shrink->parent));
    }
    const Ticket created = shared_.communicators.create({origin, thread_, gate()}, event);
    if (is_blocking_creation(event)) waits.push_back(created);
  }
  return wait_for(waits, Order::edge);
}

Outcome ProcessState::run_launches(std::vector<Queued>& calls, bool is_connected) {
  // M14
  std::map<const Member*, int> sends_to_self;
  for (const Queued& queued : calls) {
    const Signature& signature = queued.call.signature;
    if (is_point_to_point(signature.function) && signature.peer == queued.member->rank) {
      sends_to_self[queued.member] += signature.function == Function::send ? 1 : -1;
    }
  }
  for (const auto& [member, unreceived] : sends_to_self) {
    if (unreceived != 0) return {Result::invalid_usage};
  }

  // G6: one kernel for each communicator, in an order that is the same on every rank.
  const auto place_of = [](const Queued& queued) {
    return std::pair(queued.member->communicator->key, queued.member->comm);
  };
  if (!std::ranges::is_sorted(calls, {}, place_of)) std::ranges::stable_sort(calls, {}, place_of);
  Launches launches;
  launches.is_connected = is_connected;
  for (auto begin = calls.begin(); begin != calls.end();) {
    const auto end = std::find_if(
        begin, calls.end(), [&](const Queued& queued) { return queued.member != begin->member; });
    launch({begin, end}, launches);
    begin = end;
  }
  // M17: NCCL connects for the whole group first, and launches afterwards.
  const Ticket all_connected = launches.connections.empty() ? Ticket{} : graph_.add(origin_);
  for (const Dependency& connected : launches.connections) graph_.link(all_connected, connected);
  graph_.release(all_connected);
  for (const Ticket kernel : launches.kernels) {
    graph_.depend(kernel, all_connected, Order::may_block);
    graph_.release(kernel);
  }
  const Outcome outcome = wait_for(launches.host_waits);
  // C4: an abort frees the streams as well as the host.
  for (const Ticket wait : {all_connected, outcome.wait}) {
    if (!wait) continue;
    for (const Queued& queued : calls) note_wait(queued.member->host_waits, wait, graph_);
  }
  return outcome;
}

// G3: one communicator's calls make one kernel, within which they are not ordered.
void ProcessState::launch(std::span<const Queued> calls, Launches& made) {
  const Rules& rules = shared_.rules;
  const Queued& first = calls.front();
  Member& member = *first.member;
  const bool is_alone = calls.size() == 1;
  const bool is_copy =
      member.communicator->size() == 1 && !is_point_to_point(first.call.signature.function);  // M7
  const StreamId stream = first.call.stream;
  const Ticket issued = gate();
  const Ticket begin =
      graph_.add_step(is_alone ? StepKind::start : StepKind::launch, first.origin, stream);
  const Ticket end = is_alone ? graph_.add_step(StepKind::complete, first.origin, stream)
                              : graph_.add(first.origin);

  // G2, G5: the kernel takes its place now, in all of its streams.
  for (const Queued& queued : calls) streams_.follow(begin, queued.call.stream);
  for (const Queued& queued : calls) streams_.precede(end, queued.call.stream);
  graph_.depend(begin, issued, Order::edge);
  graph_.depend(begin, member.created, Order::edge);
  graph_.depend(end, begin, Order::edge);

  if (!is_copy) {
    Ring<Ticket>& launches = member.launches;
    if (!launches.empty()) graph_.depend(begin, launches.back(), Order::edge);  // G9
    if (launches.size() >= std::max(rules.queue_depth, 1U)) {
      if (rules.queue_depth > 0) {  // M18
        made.queue_room = graph_.join(origin_, made.queue_room, launches.front());
        if (member.is_blocking) made.host_waits.push_back({launches.front(), OpenWait::full_queue});
      }
      launches.pop_front();
    }
    launches.push_back(end);
    graph_.link(begin, {made.queue_room, OpenWait::full_queue});
    share_device(devices_[member.device], begin, end,
                 std::any_of(calls.begin(), calls.end(), [](const Queued& queued) {
                   return !is_point_to_point(queued.call.signature.function);
                 }));
  }

  std::map<std::pair<Function, std::int32_t>, Ticket> latest_by_peer;
  for (const Queued& queued : calls) {
    const Signature& signature = queued.call.signature;
    Seat seat{queued.origin, signature, issued, begin, end};
    if (!is_alone) {
      seat.start = graph_.add_step(StepKind::start, queued.origin, queued.call.stream);
      seat.complete = graph_.add_step(StepKind::complete, queued.origin, queued.call.stream);
      graph_.depend(seat.start, begin, Order::edge);
      graph_.depend(seat.complete, seat.start, Order::edge);
      graph_.depend(end, seat.complete, Order::edge);
      if (is_point_to_point(signature.function)) {  // G4
        Ticket& latest = latest_by_peer[{signature.function, signature.peer}];
        graph_.depend(seat.complete, std::exchange(latest, seat.complete), Order::edge);
      }
    }
    const Dependency connected{shared_.meetings.attend(member, seat),
                               is_point_to_point(signature.function)
                                   ? OpenWait::peer_connect
                                   : OpenWait::collective_connect};
    if (connected.before && !made.is_connected) {
      made.connections.push_back(connected);
      if (member.is_blocking) made.host_waits.push_back(connected);  // C1
    }
    if (!is_alone) {
      graph_.release(seat.start);
      graph_.release(seat.complete);
    }
  }
  made.kernels.push_back(begin);
  graph_.release(end);
}

// G10, G11: what a kernel waits for among those of other communicators.
void ProcessState::share_device(Device& device, Ticket begin, Ticket end, bool has_collective) {
  if (device.has_two_ranks) return;
  const Rules& rules = shared_.rules;
  const auto follow = [&](Ticket earlier) {
    graph_.link(begin, {earlier, OpenWait::kernel_order});
  };
  if (rules.implicit_launch_order) follow(std::exchange(device.last_launch, end));
  if (rules.collectives_keep_order && has_collective) {
    follow(std::exchange(device.last_collective, end));
  }
  if (rules.kernel_slots == 0) return;
  if (rules.slots_go_in_order) {
    if (device.slot_holders.size() == rules.kernel_slots) {
      follow(device.slot_holders.front());
      device.slot_holders.pop_front();
    }
    device.slot_holders.push_back(end);
    return;
  }
  if (device.pool == kNoIndex) device.pool = graph_.add_pool(rules.kernel_slots);
  graph_.need_slot(begin, end, device.pool);
}

// P9: gloo has no streams. Two workers take collectives in order; messages need no worker.
void ProcessState::run_on_host(Member& member, const Call& event) {
  const Seat seat{origin_, event.signature, gate(),
                  graph_.add_step(StepKind::start, origin_, event.stream),
                  graph_.add_step(StepKind::complete, origin_, event.stream)};
  graph_.depend(seat.start, seat.issued, Order::edge);
  graph_.depend(seat.start, member.created, Order::edge);
  graph_.depend(seat.complete, seat.start, Order::edge);
  if (!is_point_to_point(event.signature.function)) {
    if (member.launches.size() == kGlooWorkers) {
      graph_.depend(seat.start, member.launches.front(), Order::may_block);
      member.launches.pop_front();
    }
    member.launches.push_back(seat.complete);
  }
  host_calls_[origin_.event] = seat.complete;
  shared_.meetings.attend(member, seat);
  graph_.release(seat.start);
  graph_.release(seat.complete);
}

// C4
Outcome ProcessState::end_comm(const CommEnd& event) {
  if (event.comm == 0) return {};
  Member* member = shared_.communicators.find(origin_.process, event.comm);
  if (member == nullptr || member->has_ended) return {Result::invalid_argument};
  if (event.ending == Ending::finalize && std::exchange(member->is_finalized, true)) {
    return {Result::invalid_argument};
  }
  member->has_ended = event.ending == Ending::destroy || event.ending == Ending::abort;
  if (event.ending == Ending::abort || event.ending == Ending::revoke) {
    shared_.meetings.abort(*member);
    return {};
  }
  if (member->communicator->backend == Backend::gloo || member->launches.empty()) return {};
  return wait_for(member->launches.back(), Order::edge);
}

Outcome ProcessState::copy(const Copy& event) {
  work_on(event.stream);
  const CopyWait wait = wait_of(event);
  const Ticket drained = wait == CopyWait::for_stream
                             ? streams_.finished(origin_, Target::stream, event.stream)
                             : Ticket{};
  const Ticket work = add_work(event.stream);
  if (wait == CopyWait::none) return {};
  return wait_for(wait == CopyWait::for_stream ? drained : work,
                  wait == CopyWait::maybe_for_copy ? Order::may_block : Order::edge);
}

Ticket ProcessState::add_work(StreamId stream) {
  const Ticket work = graph_.add_step(StepKind::work, origin_, stream);
  streams_.follow(work, stream);
  streams_.precede(work, stream);
  graph_.depend(work, gate(), Order::edge);
  graph_.release(work);
  return work;
}

Outcome ProcessState::wait_for(std::span<const Ticket> targets, Order order) {
  if (targets.empty()) return {};
  const Ticket wait = host_.begin_wait(origin_, thread_);
  for (const Ticket target : targets) graph_.depend(wait, target, order);
  graph_.release(wait);
  return {.wait = wait};
}

Outcome ProcessState::wait_for(std::span<const Dependency> targets) {
  if (targets.empty()) return {};
  const Ticket wait = host_.begin_wait(origin_, thread_);
  for (const Dependency& target : targets) graph_.link(wait, target);
  graph_.release(wait);
  return {.wait = wait};
}

}  // namespace ranktape::sim
