#include "runtime/virtual/dispatcher.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "runtime/virtual/shared_result.hpp"
#include "sim/calls.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

// Beyond these, the work that holds a process's freed memory is released.
constexpr std::uint64_t kFreedBytesMax = std::uint64_t{256} << 20U;
constexpr std::size_t kFreedBlocksMax = 1024;

BufferSizes sizes_of(const protocol::PlacedCall& placed) {
  return buffer_sizes(placed.call.signature, placed.size, placed.rank);
}

// The communicator whose calls the event ends (C3, C4), or 0.
CommId aborted_by(const Event& event) {
  if (const auto* shrink = event.as<CommShrink>())
    return shrink->aborts_parent ? shrink->parent : 0;
  const auto* end = event.as<CommEnd>();
  const bool aborts = end && (end->ending == Ending::abort || end->ending == Ending::revoke);
  return aborts ? end->comm : 0;
}

// C1, C2: whether a rank has yet to call for the communicator's creation.
bool is_gathering(const Machine& machine, const Placement& place) {
  if (is_failure(place.result)) return false;
  return place.size == 0 ||
         std::ranges::any_of(machine.members(place.communicator),
                             [](const Party& member) { return member.process == kNoProcess; });
}

bool involves(const Deadlock& deadlock, ProcessId process) {
  return std::ranges::any_of(deadlock.events,
                             [&](const Origin& event) { return event.process == process; }) ||
         std::ranges::any_of(deadlock.links,
                             [&](const Link& link) { return link.awaited.process == process; });
}

}  // namespace

Dispatcher::Dispatcher(Arena& arena, const Schedule& schedule, Send send)
    : arena_(arena),
      seed_(schedule.seed),
      send_(std::move(send)),
      machine_(schedule.rules, Release::on_demand, this) {}

ProcessId Dispatcher::add_process(std::uint32_t pid) {
  processes_.emplace_back().pid = pid;
  return machine_.add_process();
}

void Dispatcher::remove_process(ProcessId process) {
  processes_[process].is_gone = true;
  processes_[process].freed.clear();
  give_up([&](const Wait& wait) { return wait.process == process; }, Result::system_error);

  std::vector<Step> interrupted;
  std::erase_if(running_, [&](const auto& entry) {
    const Step& step = entry.second.step;
    if (step.origin.process == process) interrupted.push_back(step);
    return step.origin.process == process;
  });
  for (const Step& step : interrupted) {
    if (step.kind != StepKind::start) {
      finish(step);
    } else if (const auto call = calls_.find(step.origin); call != calls_.end()) {
      call->second.is_orphaned = true;
    }
  }
  advance();
}

// ---- Requests ----

void Dispatcher::handle(ProcessId process, const protocol::Request& request, Time now) {
  std::visit(
      Overloaded{
          [&](const protocol::Submit& event) { submit(process, event); },
          [&](const protocol::StepDone& done) { step_done(process, done); },
          [&](const protocol::Reclaim& memory) { hold_back(process, memory); },
          [&](const protocol::WaitEagerly& wait) {
            const Ticket ticket = machine_.wait_eagerly(
                process, wait.thread, machine_.ticket_for(process, wait.target, wait.id));
            machine_.demand(ticket);
            Wait& added = waits_.emplace_back(Wait{process, wait.thread, wait.question, ticket});
            if (wait.limit_ms != 0) added.deadline = now + std::chrono::milliseconds(wait.limit_ms);
            added.may_look_ahead = wait.may_look_ahead;
            if (is_looking_ahead_) look_ahead();
          },
          [&](const protocol::Peek& peek) {
            const Ticket ticket = machine_.ticket_for(process, peek.target, peek.id);
            if (peek.demands) machine_.demand(ticket);
            answer(process, {peek.question,
                             machine_.is_reached(ticket) ? Result::success : Result::in_progress});
          },
          [&](const protocol::Locate& locate) {
            Placement place = machine_.placement(process, locate.comm)
                                  .value_or(Placement{.result = Result::invalid_argument});
            if (!locate.is_blocking && is_gathering(machine_, place)) {
              place.result = Result::in_progress;
            }
            answer(process, {.question = locate.question,
                             .result = place.result,
                             .size = place.size,
                             .rank = place.rank});
          },
          [&](const protocol::NewKey& key) {
            answer(process, {.question = key.question,
                             .key = hash_of(seed_, key.asker, keys_given_[key.asker]++)});
          }},
      request);
  advance();
}

void Dispatcher::submit(ProcessId process, const protocol::Submit& request) {
  const Event event = decode_event(request.event, 0);
  ProcessState& state = processes_[process];
  ThreadState& thread = state.threads[event.thread];
  const Origin origin{process, state.events++};

  if (protocol::is_deferred(event.body)) {
    ++state.deferred;
    ++state.unfinished;
    if (const Call* call = event.as<Call>()) {
      accept_call(origin, *call, request.scalar);
      thread.group_calls.push_back(origin);
    } else {
      tasks_[origin] = request.task;
    }
  }
  const Outcome outcome = machine_.submit(origin, event.thread, event.body);

  if (event.as<GroupStart>() != nullptr) ++thread.group_depth;
  if (event.as<GroupEnd>() != nullptr && thread.group_depth > 0) --thread.group_depth;
  if (thread.group_depth == 0) close_group(thread);
  if (!is_failure(outcome.result)) mark_aborted(process, aborted_by(event));
  if (request.question == 0) return;
  Wait& wait = waits_.emplace_back(
      Wait{process, event.thread, request.question, outcome.wait, outcome.result});
  wait.origin = origin;
  if (const Free* free = event.as<Free>(); free != nullptr && !request.blocking_call.empty()) {
    wait.blocked_call = {request.blocking_call, state.pid, free->device};
  }
}

void Dispatcher::accept_call(Origin origin, const Call& call, const protocol::Scalar& scalar) {
  const Placement place = machine_.placement(origin.process, call.comm).value_or(Placement{});
  const Signature& signature = call.signature;
  std::uint64_t& history = processes_[origin.process].histories[call.stream];
  history = hash_of(history, signature.function, signature.type, signature.reduction,
                    signature.peer, signature.count, place.size, place.rank);
  // The digest is a sum, so the order in which streams make progress does not show in it.
  status_.digest += history;
  calls_[origin] = {{call, place.size, place.rank}, scalar, place.communicator, history};
}

// Forgets the calls that the machine refused, dropped or discarded.
void Dispatcher::close_group(ThreadState& thread) {
  for (const Origin& origin : thread.group_calls) {
    const auto call = calls_.find(origin);
    if (call != calls_.end() && !call->second.has_steps) on_retired({&origin, 1});
  }
  thread.group_calls.clear();
}

// The machine retires an aborted call only once its partners are over too, which may be never.
void Dispatcher::mark_aborted(ProcessId process, CommId comm) {
  if (comm == 0) return;
  for (auto& [origin, call] : calls_) {
    if (origin.process == process && call.placed.call.comm == comm) mark_finished(process, call);
  }
}

void Dispatcher::step_done(ProcessId process, const protocol::StepDone& done) {
  const auto found = running_.find(done.step);
  if (found == running_.end() || found->second.step.origin.process != process) {
    throw std::runtime_error("it finished a step that it was not given");
  }
  const Step step = found->second.step;
  if (step.kind == StepKind::complete) {
    status_.digest += hash_mix(found->second.history, done.output_hash);
  }
  running_.erase(found);
  finish(step);
}

// A copy between devices, or a communicator, can touch the memory of a device other than its own.
void Dispatcher::hold_back(ProcessId process, const protocol::Reclaim& request) {
  ProcessState& state = processes_[process];
  FreedMemory& memory = state.freed.emplace_back(FreedMemory{request});
  state.freed_bytes += request.bytes;
  const bool is_pressing =
      state.freed_bytes > kFreedBytesMax || state.freed.size() > kFreedBlocksMax;
  for (std::uint32_t device = 0; device < request.device_count; ++device) {
    const Ticket work = machine_.ticket_for(process, Target::device, device);
    if (is_pressing) machine_.demand(work);
    if (!machine_.is_reached(work)) memory.work.push_back(work);
  }
}

void Dispatcher::reclaim(ProcessId process) {
  ProcessState& state = processes_[process];
  const auto is_over = [&](Ticket work) { return machine_.is_reached(work); };
  while (!state.freed.empty() && std::ranges::all_of(state.freed.front().work, is_over)) {
    const protocol::Reclaim& request = state.freed.front().request;
    state.freed_bytes -= request.bytes;
    send_(process, protocol::RunTask{.task = request.task});
    state.freed.pop_front();
  }
}

// ---- Steps ----

void Dispatcher::on_step_created(const Step& step) {
  const auto call = calls_.find(step.origin);
  if (call != calls_.end()) call->second.has_steps = true;
}

void Dispatcher::on_retired(std::span<const Origin> calls) {
  for (const Origin& origin : calls) {
    if (const auto call = calls_.extract(origin)) mark_finished(origin.process, call.mapped());
  }
}

// Steps go out before answers, so a call whose turn has come reads its input before it returns.
void Dispatcher::advance() {
  has_changed_since_review_ = true;
  while (!machine_.enabled().empty()) {
    const Step step = machine_.take(machine_.enabled().size() - 1);
    switch (step.kind) {
      case StepKind::launch: finish(step); break;
      case StepKind::start: start(step); break;
      case StepKind::complete:
        if (!is_looking_ahead_) complete(step);
        break;
      case StepKind::work: work(step); break;
    }
  }
  for (ProcessId process = 0; process < processes_.size(); ++process) reclaim(process);
  std::erase_if(waits_, [&](const Wait& wait) {
    if (!machine_.is_reached(wait.ticket)) return false;
    answer(wait.process, {wait.question, wait.result});
    return true;
  });
}

void Dispatcher::start(const Step& step) {
  CallState& call = calls_.at(step.origin);
  if (processes_[step.origin.process].is_gone) {
    call.is_orphaned = true;
    return;
  }
  const std::uint64_t elements = sizes_of(call.placed).send;
  if (elements == 0) return finish(step);
  std::uint64_t bytes = elements * size_of(call.placed.call.signature.type);
  if (call.placed.rank == 0) {
    bytes = std::max(bytes, protocol::SharedResult::of(call.placed).block_bytes());
  }
  try {
    call.input = arena_.allocate(bytes);
  } catch (const std::system_error& error) {
    status_.simulator_limit = std::string("the virtual GPUs have ") + error.what();
    return;
  }
  send_(step.origin.process, protocol::Publish{begin_running({step, 0, {call.input}}), call.placed,
                                               call.scalar, *call.input});
}

void Dispatcher::complete(const Step& step) {
  const CallState& call = calls_.at(step.origin);
  if (processes_[step.origin.process].is_gone || sizes_of(call.placed).receive == 0) {
    return finish(step);
  }
  const Signature& signature = call.placed.call.signature;
  std::vector<Origin> suppliers = machine_.partners(step);
  if (is_point_to_point(signature.function)) {
    suppliers.resize(1);
  } else if (suppliers_of(signature, call.placed.rank) == Suppliers::root) {
    suppliers = {suppliers.at(static_cast<std::size_t>(signature.peer))};
  }

  RunningStep running{step, call.history};
  protocol::Deliver deliver{.placed = call.placed};
  for (const Origin& origin : suppliers) {
    const auto supplier = calls_.find(origin);
    // C4: after an abort the output is invalid anyway.
    if (supplier == calls_.end() || !supplier->second.input) return finish(step);
    running.blocks.push_back(supplier->second.input);
    deliver.offsets.push_back(*supplier->second.input);
    if (signature.function == Function::recv) {  // M14: a send to oneself may be shorter
      const Signature& sent = supplier->second.placed.call.signature;
      deliver.placed.call.signature.count =
          std::min(signature.count, sent.count * size_of(sent.type) / size_of(signature.type));
    }
  }
  deliver.step = begin_running(std::move(running));
  send_(step.origin.process, deliver);
}

void Dispatcher::work(const Step& step) {
  const std::uint64_t task = tasks_.at(step.origin);
  tasks_.erase(step.origin);
  if (processes_[step.origin.process].is_gone) return finish(step);
  send_(step.origin.process, protocol::RunTask{begin_running({step}), task});
}

protocol::StepId Dispatcher::begin_running(RunningStep running) {
  running_[++last_step_] = std::move(running);
  return last_step_;
}

void Dispatcher::finish(const Step& step) {
  if (step.kind == StepKind::work) count_finished(step.origin.process);
  if (step.kind == StepKind::complete) {
    const auto call = calls_.find(step.origin);
    if (call != calls_.end()) mark_finished(step.origin.process, call->second);
  }
  machine_.finish(step);
}

void Dispatcher::mark_finished(ProcessId process, CallState& call) {
  if (!std::exchange(call.is_finished, true)) count_finished(process);
}

void Dispatcher::count_finished(ProcessId process) {
  ProcessState& state = processes_[process];
  if (--state.unfinished == 0) state.settled = state.deferred;
}

// ---- Waits ----

void Dispatcher::answer(ProcessId process, protocol::Answer answer) {
  if (answer.question == 0 || processes_[process].is_gone) return;
  answer.settled = processes_[process].settled;
  send_(process, answer);
}

bool Dispatcher::give_up(const std::function<bool(const Wait&)>& should, Result result) {
  const std::size_t given_up = std::erase_if(waits_, [&](const Wait& wait) {
    if (!should(wait)) return false;
    machine_.abandon_wait(wait.process, wait.thread);
    answer(wait.process, {wait.question, result});
    return true;
  });
  if (given_up != 0) advance();
  return given_up != 0;
}

void Dispatcher::look_ahead() {
  is_looking_ahead_ = true;
  give_up([](const Wait& wait) { return wait.may_look_ahead; }, Result::in_progress);
}

bool Dispatcher::has_limited_waits() const {
  return std::ranges::any_of(waits_, [](const Wait& wait) { return wait.deadline.has_value(); });
}

void Dispatcher::review_limited_waits(Time now) {
  if (!has_limited_waits()) return;
  if (std::exchange(has_changed_since_review_, false)) standstill_without_limited_waits();
  const auto is_overdue = [&](const Wait& wait) { return wait.deadline && *wait.deadline <= now; };
  if (give_up(is_overdue, Result::timeout)) status_.wall_time_decided = true;
}

// A thread that only polls is free to go on, so a cycle through its wait is no deadlock.
Standstill Dispatcher::standstill_without_limited_waits() {
  while (true) {
    Standstill standstill = machine_.standstill();
    const auto closes_a_cycle = [&](const Wait& wait) {
      return wait.deadline && std::ranges::any_of(standstill.deadlocks, [&](const Deadlock& cycle) {
               return cycle.needs_eager_wait && involves(cycle, wait.process);
             });
    };
    if (!give_up(closes_a_cycle, Result::in_progress)) return standstill;
  }
}

// ---- Status ----

bool Dispatcher::waits_for_gone_process(const Standstill& standstill) const {
  const auto is_gone = [&](const Party& party) {
    return party.process != kNoProcess && processes_[party.process].is_gone;
  };
  const auto is_waiting = [&](const Party& party) {
    const auto call = calls_.find(party.call);  // a creation is not among them
    return party.call && !is_gone(party) && (call == calls_.end() || !call->second.is_finished);
  };
  for (const Absence& absence : standstill.absences) {
    if (std::ranges::any_of(absence.free_parties, is_gone) &&
        std::ranges::any_of(absence.meeting.parties, is_waiting)) {
      return true;
    }
  }
  // The machine cannot see a call that was made, but whose input died with its process.
  std::set<std::uint32_t> orphaned;
  for (const auto& [origin, call] : calls_) {
    if (call.is_orphaned) orphaned.insert(call.communicator);
  }
  return running_.empty() && std::ranges::any_of(calls_, [&](const auto& entry) {
           const auto& [origin, call] = entry;
           const auto is_its_wait = [&entry](const Wait& wait) {
             return wait.process == entry.first.process && !wait.deadline;
           };
           return !call.is_finished && orphaned.contains(call.communicator) &&
                  std::ranges::any_of(waits_, is_its_wait);
         });
}

CoordinatorStatus Dispatcher::status() {
  const Standstill standstill = standstill_without_limited_waits();
  CoordinatorStatus status = status_;
  status.has_conflict = !standstill.mismatches.empty();
  status.is_faulty = status.has_conflict || waits_for_gone_process(standstill);
  for (const Wait& wait : waits_) {
    if (wait.may_look_ahead)
      status.eager_waits.push_back({processes_[wait.process].pid, wait.question});
  }
  for (const Deadlock& deadlock : standstill.deadlocks) {
    if (deadlock.needs_eager_wait) {
      status.simulator_limit = kEagerWaitLimit;
      continue;
    }
    status.is_faulty = status.has_conflict = true;
    for (const Wait& wait : waits_) {
      if (wait.blocked_call && std::ranges::count(deadlock.events, wait.origin) > 0) {
        status.blocked_call = wait.blocked_call;
      }
    }
  }
  return status;
}

}  // namespace ranktape
