// Injectors of faults in calls, waits and groups.
#include <algorithm>
#include <utility>

#include "properties/jobs/planter.hpp"

namespace ranktape::jobs {
namespace {

const Action* pick_shared_collective(Planter& at) {
  return at.pick(
      [&](const Action& each) { return each.is_collective() && at.peers(each.axis).size() > 1; });
}

int other_peer(Planter& at, int axis, int than) {
  const std::vector<int>& peers = at.peers(axis);
  const std::size_t place = at.program.axes[axis].place_of[than];
  return peers[(place + 1 + at.random.below(peers.size() - 1)) % peers.size()];
}

// In a mesh, all members of a group have the same actions. A minority of them joins the victim.
void recruit_victims(Planter& at, int axis) {
  if (at.program.job.is_unstructured || (axis == 0 && at.program.job.pipeline > 1)) return;
  while (2 * (at.victims.size() + 1) < at.peers(axis).size() && at.random.below(4) == 0) {
    const int peer = other_peer(at, axis, at.role);
    if (std::count(at.victims.begin(), at.victims.end(), peer) == 0) at.victims.push_back(peer);
  }
}

std::size_t shared_members(const Planter& at, int one, int other) {
  const Axis& axis = at.program.axes[other];
  return std::count_if(at.peers(one).begin(), at.peers(one).end(),
                       [&](int peer) { return axis.group_of[peer] == axis.group_of[at.role]; });
}

// G10. Groups that share only the victim cannot close a cycle by themselves.
bool swap_two_groups(Planter& at) {
  const Action* first = at.pick([&](const Action& one) {
    if (!one.is_collective() || one.id + 1 == std::ssize(at.actions)) return false;
    const Action& next = at.actions[one.id + 1];
    // PyTorch makes messages of an all_to_all, and those only warn if they overlap.
    const bool can_overlap = at.program.job.has_streams() &&
                             one.signature.function != Function::all_to_all &&
                             next.signature.function != Function::all_to_all;
    return next.is_collective() && next.axis != one.axis && next.is_async == one.is_async &&
           (!one.is_async || can_overlap) && shared_members(at, one.axis, next.axis) > 1;
  });
  if (first == nullptr) return false;
  at.edit([id = first->id](Actions& own) {
    const auto found = std::adjacent_find(own.begin(), own.end(), [&](auto& one, auto& next) {
      return one.id == id && next.id == id + 1;
    });
    if (found != own.end()) std::iter_swap(found, found + 1);
  });
  return at.blame(first->line,
                  shared_members(at, first->axis, at.actions[first->id + 1].axis) == 2);
}

// M15: every rank of a ring sends before it receives.
bool unbatch_ring(Planter& at) {
  const Action* send = at.pick([](const Action& each) {
    return each.line == Line::ring && each.signature.function == Function::send;
  });
  if (send == nullptr) return false;
  at.victims = at.peers(send->axis);
  for (const int id : {send->id, send->id + 1}) {
    at.change(at.actions[id], [](Action& call) { call.is_batched = call.ends_batch = false; });
  }
  return at.blame(send->line, true);
}

// Whether the wait is all that orders its write after the work on its buffer.
bool is_needed(const Planter& at, const Action& wait) {
  const auto work_on = [&](int buffer) -> const Action& {
    return *std::find_if(at.actions.begin(), at.actions.end(),
                         [&](const Action& each) { return each.buffer == buffer; });
  };
  const Action& work = work_on(wait.buffer);
  // A receiver's later call can vouch for a send, and a call on one rank may touch nothing (M7).
  if (work.act == Act::call && (!work.is_collective() || at.peers(work.axis).size() == 1 ||
                                work.signature.function == Function::all_to_all)) {
    return false;
  }
  // A peer that has finished a later call of the same stream can vouch for it in any call.
  const auto is_call = [](const Action& each) { return each.act == Act::call; };
  const Action* next = std::find_if(&work + 1, &wait, [&](const Action& each) {
    return is_call(each) && is_call(work) && each.axis == work.axis;
  });
  if (next != &wait && std::any_of(next + 1, &wait, [&](const Action& each) {
        return (is_call(each) && !each.is_async) || each.act == Act::wait;
      })) {
    return false;
  }
  return std::none_of(&work + 1, &wait, [&](const Action& between) {
    const Action& later = between.act == Act::wait ? work_on(between.buffer) : between;
    return !between.is_async && later.id > work.id && later.act == work.act &&
           later.axis == work.axis;  // S1, G9
  });
}

}  // namespace

bool change_collective(Planter& at) {
  const Action* call = pick_shared_collective(at);
  if (call == nullptr) return false;
  recruit_victims(at, call->axis);
  Signature signature = call->signature;
  const Function function = signature.function;
  const std::uint64_t variety = at.random.below(5);
  if (function == Function::all_to_all) {
    at.victims = {at.role};
    at.change(*call, [](Action& own) { own.twist = Twist::miscounted; });
    return at.blame_at(*call);
  }
  if (function == Function::barrier || variety == 0) {
    const Function other =
        function == Function::all_gather ? Function::reduce_scatter : Function::all_gather;
    signature = make_call(call->line, call->axis, other, 3 + at.number).signature;
  } else if (variety == 1) {
    signature.type = at.number == 0 ? DataType::float16 : DataType::float64;
  } else if (variety == 2 && has_reduction(function)) {
    signature.reduction = at.number == 0 ? Reduction::max : Reduction::min;
    at.planted.may_go_unnoticed = true;
  } else if (variety == 3 && has_root(function) && at.number == 0) {
    signature.peer = other_peer(at, call->axis, signature.peer);
  } else {
    signature.count += 1 + at.number;
  }
  at.change(*call, [signature](Action& own) { own.signature = signature; });
  return at.blame_at(*call);
}

bool change_message(Planter& at) {
  const Action* call =
      at.pick([](const Action& each) { return each.act == Act::call && !each.is_collective(); });
  if (call == nullptr) return false;
  // P9: gloo accepts a receive that is too large.
  at.change(*call, [number = at.number](Action& own) {
    const bool is_send = own.signature.function == Function::send;
    own.signature.count = is_send ? own.signature.count + 1 + number : own.signature.count - 1;
  });
  return at.blame(call->line, true);
}

bool skip_call(Planter& at) {
  const Action* call = at.pick([&](const Action& each) {
    return each.act == Act::call && !each.is_batched && at.peers(each.axis).size() > 1;
  });
  if (call == nullptr) return false;
  at.remove(*call);
  return call->is_collective() ? at.blame_at(*call) : at.blame(Line::unknown, true);
}

bool add_barrier(Planter& at) {
  const Action* next = pick_shared_collective(at);
  if (next == nullptr) return false;
  Action barrier =
      make_call(Line::debug_barrier, at.random.among({0, next->axis}), Function::barrier, 0);
  at.insert_before(*next, barrier);
  barrier.id = next->id;
  return at.blame_at(barrier);
}

bool cross_calls(Planter& at) {
  return (at.random.below(2) == 0 && unbatch_ring(at)) || swap_two_groups(at);
}

bool drop_wait(Planter& at) {
  const Action* wait =
      at.pick([&](const Action& each) { return each.act == Act::wait && is_needed(at, each); });
  if (wait == nullptr) return false;
  at.change(*wait, [](Action& own) { own.twist = Twist::unawaited; });
  return at.blame(wait->line, false);
}

bool misuse_nccl(Planter& at) {
  const Action* next = at.pick([](const Action& each) { return !each.is_batched; });
  if (next == nullptr) return false;
  at.insert_before(*next, {Act::misuse_nccl, Line::misuse});
  return at.blame(Line::misuse, false);
}

bool change_members(Planter& at) {
  at.go_to(0);
  const Action* join = at.pick([&](const Action& each) {
    return each.act == Act::join && each.axis > 0 && at.peers(each.axis).size() > 1;
  });
  if (join == nullptr) return false;
  at.change(*join, [](Action& own) { own.twist = Twist::other_members; });
  return at.blame_at(*join);
}

bool share_gpu(Planter& at) {
  at.go_to(0);
  at.victims.push_back(other_peer(at, 0, at.role));
  at.change(at.actions.front(), [](Action& own) { own.twist = Twist::shared_gpu; });
  return at.blame(Line::init, false);
}

}  // namespace ranktape::jobs
