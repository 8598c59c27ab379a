#include "check/groups.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "traces/hash.hpp"

namespace ranktape {
namespace {

// Until a span reaches its library, the framework may still reject it, and we cannot tell which
// of two backends it is for.
bool takes_part(const Span& span, const History& history, const Group& group) {
  if (span.reached_library) return true;
  if (span.end) return !span.raised;
  return history.is_over && history.tape().loss.empty() && !group.on_host;
}

Group& side_of(Group& group, bool is_on_host) {
  return is_on_host && group.on_host ? *group.on_host : group;
}

}  // namespace

std::size_t Group::Member::position_at(EventIndex index) const {
  return std::partition_point(collectives.begin(), collectives.end(),
                              [&](const Span* span) { return span->begin < index; }) -
         collectives.begin();
}

std::string Group::label() const {
  if (definition->description == "default_pg") return "the default process group";
  const bool is_described =
      !definition->description.empty() && definition->description != "undefined";
  constexpr std::size_t kNameLengthMax = 12;  // hashed names are long, and say nothing
  return fmt::format("process group {}{}", definition->name.substr(0, kNameLengthMax),
                     is_described ? " (" + definition->description + ")" : "");
}

std::int32_t Group::global_rank(std::int32_t group_rank) const {
  if (group_rank < 0 || static_cast<std::size_t>(group_rank) >= members.size()) return group_rank;
  if (const History* history = members[group_rank].history) return history->rank();
  return is_renumbered ? -1 : definition->members[group_rank];
}

Groups::Groups(const Catalog& catalog, const std::deque<History>& histories) {
  for (const History& history : histories) add_joins(catalog, history);
  for (Group& group : groups_) {
    const std::string& backend = group.definition->backend;
    if (backend.find("gloo") != std::string::npos && backend.find("nccl") != std::string::npos) {
      group.on_host = std::make_unique<Group>(
          Group{group.definition, group.rendezvous, group.members, group.is_renumbered});
    }
  }
  for (const History& history : histories) {
    for (const Span& span : history.spans) {
      const Operation& operation = catalog[span.operation];
      const auto found = by_number_.find({history.id, operation.group});
      if (found == by_number_.end() || !takes_part(span, history, *found->second.first) ||
          is_point_to_point(operation.signature.function)) {
        continue;
      }
      const auto [group, place] = found->second;
      side_of(*group, span.is_on_host).members[place].collectives.push_back(&span);
    }
  }
}

const Group* Groups::find(ProcessId process, std::uint32_t number, bool is_on_host) const {
  const auto found = by_number_.find({process, number});
  return found == by_number_.end() ? nullptr : &side_of(*found->second.first, is_on_host);
}

void Groups::add_joins(const Catalog& catalog, const History& history) {
  Identity identity{history.rank()};
  std::map<std::uint64_t, std::ptrdiff_t> repeats;
  for (EventIndex index = 0; index < history.size(); ++index) {
    if (const auto* latest = history.at(index).as<Identity>()) identity = *latest;
    const auto* join = history.at(index).as<GroupJoin>();
    if (join == nullptr) continue;
    const ProcessGroup& definition = catalog[join->definition];
    const std::vector<std::int32_t>& ranks = definition.members;
    const std::size_t place = std::find(ranks.begin(), ranks.end(), identity.rank) - ranks.begin();
    if (place == ranks.size()) continue;

    // Names start again after destroy_process_group, so a repeat is another group.
    const std::uint64_t key = hash_bytes(ranks.data(), ranks.size() * sizeof ranks[0],
                                         hash_text(definition.name, identity.rendezvous));
    std::vector<Group*>& namesakes = by_identity_[key];
    auto open =
        std::find_if(namesakes.begin() + repeats[key], namesakes.end(),
                     [&](const Group* each) { return each->members[place].history == nullptr; });
    repeats[key] = open - namesakes.begin() + 1;
    if (open == namesakes.end()) {
      open = namesakes.insert(
          open, &groups_.emplace_back(Group{&definition, identity.rendezvous,
                                            std::vector<Group::Member>(ranks.size())}));
    }
    (*open)->members[place] = {&history, index};
    (*open)->is_renumbered |= identity.rank != history.rank();
    by_number_[{history.id, join->group}] = {*open, place};
  }
}

}  // namespace ranktape
