#include "views/pairing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/disagreement.hpp"
#include "check/imported.hpp"
#include "check/words.hpp"
#include "sim/calls.hpp"
#include "sim/cheapest_scheduler.hpp"

namespace ranktape {
namespace {

struct RetiredCalls : Observer {
  void on_retired(std::span<const Origin> calls) override {
    meetings.emplace_back(calls.begin(), calls.end());
  }

  std::vector<std::vector<Origin>> meetings;
};

std::vector<Origin> calls_in(const Meeting& meeting) {
  std::vector<Origin> calls;
  for (const Party& party : meeting.parties) {
    if (party.call) calls.push_back(party.call);
  }
  return calls;
}

}  // namespace

bool is_call(const History& history, EventIndex index) {
  const Event& event = history.at(index);
  return event.as<SpanBegin>() != nullptr ||
         (event.as<Call>() != nullptr && history.span_around(index) == nullptr);
}

std::string group_label(const Evidence& evidence, const CallView& call) {
  if (call.group != nullptr) return call.group->label();
  const auto* bare = call.history->at(call.index).as<Call>();
  const auto placement =
      bare != nullptr ? evidence.machine.placement(call.history->id, bare->comm) : std::nullopt;
  return placement ? fmt::format("communicator {}", placement->communicator) : "";
}

std::string name_omission(const Omitted& omitted) {
  std::uint64_t calls = 0;
  for (const Tally& tally : omitted.tallies)
    calls += tally.what == Counted::calls ? tally.count : 0;
  return count_of(calls, "call") + (omitted.is_dropped ? " dropped" : " left out");
}

Pairing::Pairing(const Evidence& evidence) : evidence_(evidence) {
  bool has_bare_calls = false;
  for (const History& history : evidence.histories) {
    places_.emplace_back(history.size());
    has_bare_calls |= history.bare_collective_count > 0;
    if (history.bare_collective_count > 0) number_bare_calls(history);
  }
  // A collective that bypasses the framework shifts its spans, and only the machine can follow.
  for (const Group& group : evidence.groups.all()) {
    pair_spans(group, has_bare_calls);
    if (group.on_host) pair_spans(*group.on_host, has_bare_calls);
  }
  if (has_bare_calls) pair_on_machine();
  for (const auto& [send, receive] : evidence.playback.messages) {
    add_library_calls({send, receive}, true);
  }
  for (const Meeting& meeting : evidence.standstill.mismatches) {
    if (meeting.kind == MeetingKind::message) add_library_calls(calls_in(meeting), true);
  }
}

void Pairing::pair_spans(const Group& group, bool only_numbers) {
  std::vector<std::size_t> next(group.members.size());
  std::vector<CallView> calls;
  do {
    calls.clear();
    for (std::size_t place = 0; place < next.size(); ++place) {
      const Group::Member& member = group.members[place];
      while (next[place] < member.collectives.size()) {
        const std::size_t position = next[place]++;
        const Span& span = *member.collectives[position];
        places_[member.history->id][span.begin].number = number_at(group, position);
        CallView call = evidence_.view(*member.history, span);
        const Backend backend = span.is_on_host ? Backend::gloo : Backend::nccl;
        if (is_dropped(call.signature, backend) && !is_imported(evidence_)) continue;
        calls.push_back(std::move(call));
        break;
      }
    }
    if (!only_numbers) add(calls, false);
  } while (!calls.empty());
}

void Pairing::pair_on_machine() {
  RetiredCalls retired;
  Machine machine(evidence_.schedule.rules, Release::at_once, &retired);
  CheapestScheduler scheduler;
  play(evidence_.job, machine, scheduler);
  for (const std::vector<Origin>& calls : retired.meetings) add_library_calls(calls, false);
  const auto add_unfinished = [&](const Meeting& meeting) {
    if (meeting.kind == MeetingKind::collective) add_library_calls(calls_in(meeting), false);
  };
  for (const Meeting& meeting : evidence_.standstill.mismatches) add_unfinished(meeting);
  for (const Absence& absence : evidence_.standstill.absences) add_unfinished(absence.meeting);
  for (const Deadlock& deadlock : evidence_.standstill.deadlocks) {
    for (const Link& link : deadlock.links) add_unfinished(link.meeting);
  }
}

void Pairing::number_bare_calls(const History& history) {
  std::map<CommId, std::uint64_t> counts;
  for (EventIndex index = 0; index < history.size(); ++index) {
    const auto* call = history.at(index).as<Call>();
    if (call == nullptr || is_point_to_point(call->signature.function)) continue;
    const Backend backend = call->stream == 0 ? Backend::gloo : Backend::nccl;
    if (is_dropped(call->signature, backend) || was_refused(history.tape(), index)) continue;
    places_[history.id][index].number =
        ++counts[call->comm] + history.omitted_before(index, Counted::collectives, call->comm);
  }
}

// A span can hold many of them, and the first of its own kind stands for it.
void Pairing::add_library_calls(const std::vector<Origin>& calls, bool is_message) {
  std::vector<CallView> views;
  for (const Origin origin : calls) {
    if (!origin) continue;
    CallView call = evidence_.view(origin);
    if (is_point_to_point(call.signature.function) != is_message ||
        place_of({origin.process, call.index}).match != kUnmatched) {
      return;
    }
    views.push_back(std::move(call));
  }
  const auto is_bare = [](const CallView& call) { return call.operation == nullptr; };
  const bool is_mixed = std::any_of(views.begin(), views.end(), is_bare) &&
                        !std::all_of(views.begin(), views.end(), is_bare);
  add(views, is_message);
  // The framework's terms cannot be held against the library's.
  if (is_mixed) matches_.back().disagrees = false;
}

void Pairing::add(const std::vector<CallView>& calls, bool is_message) {
  if (calls.size() < 2) return;
  Match match{.is_message = is_message};
  for (const CallView& call : calls) {
    places_[call.history->id][call.index].match = matches_.size();
    match.calls.push_back({call.history->id, call.index});
    match.disagrees |=
        &call != calls.data() && disagreement(evidence_, calls[0], call) != Aspect::none;
  }
  matches_.push_back(std::move(match));
}

}  // namespace ranktape
