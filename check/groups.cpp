#include "check/groups.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "traces/hash.hpp"

namespace ranktape {
namespace {

// Until a span reaches its library, the framework may still reject it.
bool takes_part(const Span& span, const History& history) {
  return span.reached_library || (span.end ? !span.raised : history.is_over);
}

}  // namespace

std::string Group::label() const {
  if (definition->description == "default_pg") return "the default process group";
  const bool is_described =
      !definition->description.empty() && definition->description != "undefined";
  constexpr std::size_t kNameLengthMax = 12;  // hashed names are long, and say nothing
  return fmt::format("process group {}{}", definition->name.substr(0, kNameLengthMax),
                     is_described ? " (" + definition->description + ")" : "");
}

std::int32_t Group::global_rank(std::int32_t group_rank) const {
  const bool is_member = group_rank >= 0 && static_cast<std::size_t>(group_rank) < members.size();
  return is_member ? definition->members[group_rank] : group_rank;
}

Groups::Groups(const Catalog& catalog, const std::deque<History>& histories) {
  for (const History& history : histories) {
    add_joins(catalog, history);
    for (const Span& span : history.spans) {
      const Operation& operation = catalog[span.operation];
      const auto found = by_number_.find({history.id, operation.group});
      if (found == by_number_.end() || !takes_part(span, history)) continue;
      if (!is_point_to_point(operation.signature.function)) {
        found->second.second->collectives.push_back(&span);
      }
    }
  }
}

const Group* Groups::find(ProcessId process, std::uint32_t number) const {
  const auto found = by_number_.find({process, number});
  return found == by_number_.end() ? nullptr : found->second.first;
}

// Names start again after destroy_process_group, so a repeat is another group.
void Groups::add_joins(const Catalog& catalog, const History& history) {
  std::map<std::uint64_t, std::uint32_t> repeats;
  for (EventIndex index = 0; index < history.size(); ++index) {
    const auto* join = history.at(index).as<GroupJoin>();
    if (join == nullptr) continue;
    const ProcessGroup& definition = catalog[join->definition];
    const std::vector<std::int32_t>& ranks = definition.members;
    const auto place = std::find(ranks.begin(), ranks.end(), history.rank());
    if (place == ranks.end()) continue;

    const std::uint64_t identity =
        hash_bytes(ranks.data(), ranks.size() * sizeof ranks[0], hash_text(definition.name));
    Group*& group = by_identity_[{identity, repeats[identity]++}];
    if (group == nullptr) {
      group = &groups_.emplace_back(Group{&definition, std::vector<Group::Member>(ranks.size())});
    }
    Group::Member& member = group->members[place - ranks.begin()];
    member = {&history, index};
    by_number_[{history.id, join->group}] = {group, &member};
  }
}

}  // namespace ranktape
