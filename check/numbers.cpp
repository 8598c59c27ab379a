#include "check/numbers.hpp"

#include <algorithm>

namespace ranktape {

std::uint64_t collectives_omitted(const Group& group, const Group::Member& member,
                                  EventIndex index) {
  const History& history = *member.history;
  if (history.omissions.empty()) return 0;
  const std::uint32_t number = history.at(member.join).as<GroupJoin>()->group;
  const std::uint64_t all = history.omitted_before(index, Counted::operations, number);
  const std::uint64_t on_host = history.omitted_before(index, Counted::host_operations, number);
  if (group.on_host) return all - on_host;
  return has_both_backends(*group.definition) ? on_host : all;
}

std::uint64_t collectives_omitted(const History& history, const Group* group, EventIndex call) {
  if (history.omissions.empty()) return 0;
  if (group == nullptr) {
    const auto* bare = history.at(call).as<Call>();
    return bare == nullptr ? 0 : history.omitted_before(call, Counted::collectives, bare->comm);
  }
  const auto member = std::ranges::find(group->members, &history, &Group::Member::history);
  return member == group->members.end() ? 0 : collectives_omitted(*group, *member, call);
}

std::uint64_t sends_omitted(const Catalog& catalog, const History& history, EventIndex send) {
  const Call& call = *history.at(send).as<Call>();
  Tally own{Counted::sends, call.comm, call.signature.peer};
  if (const Span* span = history.span_around(send)) {
    const Operation& operation = catalog[span->operation];
    own = {Counted::group_sends, operation.group, operation.signature.peer};
  }
  std::uint64_t count = 0;
  for (const EventIndex omission : history.omissions) {
    if (omission >= send) break;
    for (const Tally& each : history.at(omission).as<Omitted>()->tallies) {
      if (each.what == own.what && each.id == own.id && each.peer == own.peer) count += each.count;
    }
  }
  return count;
}

std::uint64_t forward_passes_before(const History& history, EventIndex index) {
  return (std::ranges::lower_bound(history.inputs, index) - history.inputs.begin()) +
         history.omitted_before(index, Counted::forward_passes);
}

std::uint64_t calls_dropped(const History& history) {
  if (history.omissions.empty()) return 0;
  const EventIndex first = history.omissions.front();
  return history.at(first).as<Omitted>()->is_dropped
             ? history.omitted_before(first + 1, Counted::calls)
             : 0;
}

bool omits_between(const History& history, EventIndex begin, EventIndex end) {
  const auto next = std::ranges::lower_bound(history.omissions, begin);
  return next != history.omissions.end() && *next < end;
}

}  // namespace ranktape
