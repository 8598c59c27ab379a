#include "sim/machine.hpp"

#include <deque>

#include "sim/process.hpp"
#include "sim/standstill.hpp"

namespace ranktape {

struct Machine::State : sim::Shared {
  using Shared::Shared;
  std::deque<sim::ProcessState> processes;
};

Machine::Machine(Rules rules, Release release, Observer* observer)
    : state_(std::make_unique<State>(rules, release == Release::on_demand, observer)) {}

Machine::~Machine() = default;

ProcessId Machine::add_process() {
  state_->processes.emplace_back(*state_);
  return state_->processes.size() - 1;
}

Outcome Machine::submit(Origin origin, ThreadId thread, const EventBody& event) {
  return state_->processes.at(origin.process).submit(origin, thread, event);
}

std::span<const Step> Machine::enabled() const { return state_->graph.enabled(); }

void Machine::watch_enabled(EnabledWatcher* watcher) { state_->graph.watch_enabled(watcher); }

Step Machine::take(std::size_t index) { return state_->graph.take(index); }

void Machine::finish(const Step& step) { state_->graph.finish(step.ticket); }

std::vector<Origin> Machine::partners(const Step& step) const {
  const sim::Point* point = state_->graph.find(step.ticket);
  std::vector<Origin> calls;
  if (point == nullptr || point->meeting == sim::kNoIndex) return calls;
  const std::vector<sim::Seat>& seats = state_->meetings.all()[point->meeting].seats;
  calls.reserve(seats.size());
  for (const sim::Seat& seat : seats) {
    calls.push_back(state_->graph.is_reached(seat.start) ? seat.call : Origin{});
  }
  return calls;
}

bool Machine::is_reached(Ticket ticket) const { return state_->graph.is_reached(ticket); }

void Machine::demand(Ticket ticket) { state_->graph.demand(ticket); }

Ticket Machine::ticket_for(ProcessId process, Target target, std::uint32_t id) {
  return state_->processes.at(process).streams().finished({process}, target, id);
}

Ticket Machine::wait_eagerly(ProcessId process, ThreadId thread, Ticket ticket) {
  sim::Host& host = state_->processes.at(process).host();
  host.end_wait({process}, thread);
  const Ticket wait = host.begin_wait({process}, thread, sim::Mark::eager_wait);
  state_->graph.depend(wait, ticket, sim::Order::may_block);
  state_->graph.release(wait);
  return wait;
}

void Machine::abandon_wait(ProcessId process, ThreadId thread) {
  state_->processes.at(process).host().abandon_wait(thread);
}

bool Machine::retract_impossible_answers() {
  const std::vector<Ticket> answers = sim::find_impossible_answers(*state_, state_->processes);
  for (const Ticket answer : answers) state_->graph.cut_loose(answer);
  return !answers.empty();
}

std::optional<Placement> Machine::placement(ProcessId process, CommId comm) const {
  const sim::Member* member = state_->communicators.find(process, comm);
  if (member == nullptr) return std::nullopt;
  const sim::Communicator& communicator = *member->communicator;
  return Placement{communicator.index,   member->rank < 0 ? 0 : communicator.size(),
                   member->rank,         member->device,
                   communicator.backend, communicator.result};
}

std::vector<Party> Machine::members(std::uint32_t communicator) const {
  std::vector<Party> parties(state_->communicators.at(communicator).members.size());
  for (std::size_t rank = 0; rank < parties.size(); ++rank) {
    parties[rank] = member(communicator, static_cast<std::int32_t>(rank));
  }
  return parties;
}

Party Machine::member(std::uint32_t communicator, std::int32_t rank) const {
  const sim::Member* found = state_->communicators.at(communicator).members.at(rank);
  return found == nullptr ? Party{rank} : Party{rank, found->process, found->comm, found->creation};
}

bool Machine::is_blocked(ProcessId process) const {
  return state_->processes.at(process).host().is_blocked();
}

bool Machine::is_idle() const { return state_->graph.is_empty(); }

Standstill Machine::standstill() const { return sim::find_standstill(*state_, state_->processes); }

}  // namespace ranktape
