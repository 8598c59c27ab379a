#include "check/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/histories.hpp"
#include "check/numbers.hpp"
#include "check/words.hpp"
#include "sim/cheapest_scheduler.hpp"
#include "sim/schedulers.hpp"

namespace ranktape {
namespace {

Rules recorded_rules(const Job& job) {
  for (const Worker& worker : job.workers) {
    if (const auto recorded = parse_schedule(worker.tape->process.schedule)) return recorded->rules;
  }
  return {};
}

}  // namespace

void Candidate::begins_at(const History& history, EventIndex index) {
  EventIndex& earliest = frontier.try_emplace(history.id, index).first->second;
  earliest = std::min(earliest, index);
}

Candidate& Diagnosis::add(std::string code) {
  return candidates.emplace_back(Candidate{{.code = std::move(code)}});
}

Evidence::Evidence(const Catalog& shared, const Job& recorded, const CheckOptions& chosen)
    : catalog(shared),
      job(recorded),
      options(chosen),
      histories(histories_of(job, catalog)),
      groups(catalog, histories),
      schedule(options.schedule.value_or(Schedule{.rules = recorded_rules(job)})),
      machine(schedule.rules) {
  playback = play(
      job, machine,
      *(options.schedule ? make_scheduler(schedule, job) : std::make_unique<CheapestScheduler>()));
  standstill = machine.standstill();
  for (const History& history : histories) {
    by_rank_.emplace(history.rank(), &history);
    for (const auto& [comm, rank] : history.worker->ranks_by_comm) by_rank_.emplace(rank, &history);
  }
}

const History* Evidence::history_of(std::int32_t rank) const {
  const auto found = by_rank_.find(rank);
  return found == by_rank_.end() ? nullptr : found->second;
}

std::int32_t Evidence::rank_of(const Party& party) const {
  if (party.process == kNoProcess) return -1;
  const auto placement = machine.placement(party.process, party.comm);
  return job.workers[party.process].rank_in(party.comm, placement ? placement->device : -1);
}

CallView Evidence::view(const History& history, const Span& span) const {
  const Operation& operation = catalog[span.operation];
  const Group* group = groups.find(history.id, operation.group, span.is_on_host);
  const std::int32_t peer = operation.signature.peer;
  return {&history,       span.begin,          history.rank(),
          operation.name, operation.signature, group != nullptr ? group->global_rank(peer) : peer,
          span.stack,     &operation,          group};
}

CallView Evidence::view(Origin origin) const {
  const History& history = histories[origin.process];
  const Span* span = history.span_around(origin.event);
  return span != nullptr ? view(history, *span) : bare_view(origin);
}

CallView Evidence::bare_view(Origin origin) const {
  const History& history = histories[origin.process];
  CallView call{&history, origin.event, history.rank(), "communicator creation"};
  CommId comm = 0;
  std::visit(
      [&](const auto& event) {
        if constexpr (requires { event.stack; }) call.stack = event.stack;
        if constexpr (requires { event.comm; }) comm = event.comm;
        if constexpr (requires { event.parent; }) comm = event.parent;
      },
      history.at(origin.event).body);
  call.rank = rank_of({.process = origin.process, .comm = comm});

  if (const auto* made = history.at(origin.event).as<Call>()) {
    call.name = name_of(made->signature.function);
    call.signature = made->signature;
    call.global_peer = made->signature.peer;
    if (const auto placement = machine.placement(origin.process, comm);
        placement && call.global_peer >= 0 && call.global_peer < placement->size) {
      const std::int32_t peer = rank_of(machine.member(placement->communicator, call.global_peer));
      if (peer >= 0) call.global_peer = peer;
    }
  }
  if (const Span* span = history.span_around(origin.event)) {
    call.stack = span->stack;
    call.group = groups.find(history.id, catalog[span->operation].group, span->is_on_host);
    return call;
  }
  if (history.at(origin.event).as<Call>() != nullptr) return call;

  // A communicator made outside any span belongs to the group that the thread was joining.
  for (EventIndex index = origin.event + 1; index-- > 0 && !history.at(index).as<SpanEnd>();) {
    if (const auto* join = history.at(index).as<GroupJoin>()) {
      call.name = "group creation";
      call.stack = join->stack;
      call.group = groups.find(history.id, join->group);
      break;
    }
  }
  return call;
}

std::string Evidence::place_of(const Meeting& meeting) const {
  const auto present = std::find_if(meeting.parties.begin(), meeting.parties.end(),
                                    [](const Party& party) { return party.call; });
  if (present == meeting.parties.end()) return "";
  const CallView call = view(present->call);
  if (call.group == nullptr) {
    std::string label = fmt::format(
        "communicator {} ({})", meeting.communicator,
        count_of(machine.placement(present->process, present->comm).value_or(Placement{}).size,
                 "rank"));
    if (meeting.kind == MeetingKind::creation) return label;
    return fmt::format("{}, {} #{}", label,
                       meeting.kind == MeetingKind::message ? "message" : "collective",
                       meeting.position + 1);
  }
  const std::optional<std::size_t> position = position_of(call);
  return call.group->label() +
         (position ? fmt::format(
                         ", collective #{}",
                         *position + 1 + collectives_omitted(*call.history, call.group, call.index))
                   : "");
}

std::optional<std::size_t> Evidence::position_of(const CallView& call) {
  if (call.group == nullptr) return std::nullopt;
  for (const Group::Member& member : call.group->members) {
    if (member.history != call.history) continue;
    const auto span = std::find_if(member.collectives.begin(), member.collectives.end(),
                                   [&](const Span* each) { return each->begin == call.index; });
    if (span != member.collectives.end()) return span - member.collectives.begin();
  }
  return std::nullopt;
}

Ranks ranks_of(const std::vector<CallView>& calls) {
  Ranks ranks;
  ranks.reserve(calls.size());
  for (const CallView& call : calls) ranks.push_back(call.rank);
  return sorted(std::move(ranks));
}

}  // namespace ranktape
