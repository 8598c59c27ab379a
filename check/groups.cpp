#include "check/groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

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

bool has_both_backends(const ProcessGroup& definition) {
  const std::string& backend = definition.backend;
  return backend.find("gloo") != std::string::npos && backend.find("nccl") != std::string::npos;
}

// Goes through each list of members once, and not once for each of them.
class Groups::Rosters {
 public:
  struct Roster {
    std::uint64_t hash = 0;
    std::unordered_map<std::int32_t, std::size_t> places;  // by global rank
  };

  const Roster& of(const ProcessGroup& definition) {
    const auto [entry, is_new] = rosters_.try_emplace(&definition);
    Roster& roster = entry->second;
    if (!is_new) return roster;
    const std::vector<std::int32_t>& ranks = definition.members;
    roster.hash = hash_bytes(ranks.data(), ranks.size() * sizeof ranks[0]);
    for (std::size_t place = 0; place < ranks.size(); ++place) {
      roster.places.try_emplace(ranks[place], place);
    }
    return roster;
  }

 private:
  std::unordered_map<const ProcessGroup*, Roster> rosters_;
};

Groups::Groups(const Catalog& catalog, const std::deque<History>& histories)
    : seats_(histories.size()) {
  Rosters rosters;
  for (const History& history : histories) add_joins(catalog, history, rosters);
  for (Group& group : groups_) {
    if (has_both_backends(*group.definition)) {
      group.on_host = std::make_unique<Group>(
          Group{group.definition, group.rendezvous, group.members, group.is_renumbered});
    }
  }
  for (const History& history : histories) {
    for (const Span& span : history.spans) {
      const Operation& operation = catalog[span.operation];
      const Seat* seat = seat_of(history.id, operation.group);
      if (seat == nullptr || !takes_part(span, history, *seat->group) ||
          is_point_to_point(operation.signature.function)) {
        continue;
      }
      side_of(*seat->group, span.is_on_host).members[seat->place].collectives.push_back(&span);
    }
  }
}

const Group* Groups::find(ProcessId process, std::uint32_t number, bool is_on_host) const {
  const Seat* seat = seat_of(process, number);
  return seat == nullptr ? nullptr : &side_of(*seat->group, is_on_host);
}

const Groups::Seat* Groups::seat_of(ProcessId process, std::uint32_t number) const {
  if (process >= seats_.size()) return nullptr;
  // If a number was given twice, the later stands.
  const auto after = std::ranges::upper_bound(seats_[process], number, {}, &Seat::number);
  if (after == seats_[process].begin()) return nullptr;
  return std::prev(after)->number == number ? &*std::prev(after) : nullptr;
}

void Groups::add_joins(const Catalog& catalog, const History& history, Rosters& rosters) {
  std::vector<Seat>& seats = seats_[history.id];
  Identity identity{history.rank()};
  std::map<std::uint64_t, std::ptrdiff_t> repeats;
  for (EventIndex index = 0; index < history.size(); ++index) {
    if (const auto* latest = history.at(index).as<Identity>()) identity = *latest;
    const auto* join = history.at(index).as<GroupJoin>();
    if (join == nullptr) continue;
    const ProcessGroup& definition = catalog[join->definition];
    const Rosters::Roster& roster = rosters.of(definition);
    const auto found = roster.places.find(identity.rank);
    if (found == roster.places.end()) continue;
    const std::size_t place = found->second;

    // Names start again after destroy_process_group, so a repeat is another group.
    const std::uint64_t key =
        hash_mix(hash_text(definition.name, identity.rendezvous), roster.hash);
    std::vector<Group*>& namesakes = by_identity_[key];
    auto open =
        std::find_if(namesakes.begin() + repeats[key], namesakes.end(),
                     [&](const Group* each) { return each->members[place].history == nullptr; });
    repeats[key] = open - namesakes.begin() + 1;
    if (open == namesakes.end()) {
      open = namesakes.insert(open, &groups_.emplace_back(Group{
                                        &definition, identity.rendezvous,
                                        std::vector<Group::Member>(definition.members.size())}));
    }
    (*open)->members[place] = {&history, index};
    (*open)->is_renumbered |= identity.rank != history.rank();
    seats.insert(std::ranges::upper_bound(seats, join->group, {}, &Seat::number),
                 {join->group, *open, place});
  }
}

}  // namespace ranktape
