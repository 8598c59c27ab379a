#include "check/waits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <set>

#include "check/imported.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// As far as its known members show.
bool is_numbered_as_the_job(const Evidence& evidence, std::uint32_t communicator) {
  const std::vector<Party> members = evidence.machine.members(communicator);
  return std::ssize(members) == evidence.job.world_size &&
         std::all_of(members.begin(), members.end(), [&](const Party& member) {
           return member.process == kNoProcess || evidence.rank_of(member) == member.rank;
         });
}

// A rank that never joined a communicator is known only through what the communicator is for.
std::int32_t guess_rank(const Evidence& evidence, const Meeting& meeting, const CallView& waiter,
                        const Party& party) {
  if (party.rank == kNoPeer) return -1;
  if (waiter.group == nullptr)
    return is_numbered_as_the_job(evidence, meeting.communicator) ? party.rank : -1;
  if (meeting.kind == MeetingKind::message) return waiter.global_peer;
  if (waiter.group->members.size() == meeting.parties.size())
    return waiter.group->global_rank(party.rank);
  return is_point_to_point(waiter.signature.function) ? waiter.global_peer : -1;  // P5
}

Wait::Missing missing_rank(const Evidence& evidence, std::int32_t rank) {
  const History* history = evidence.history_of(rank);
  return {rank, history, history != nullptr && evidence.machine.is_blocked(history->id)};
}

// A script may run one native program after another, and their processes count as one job's.
bool is_of_earlier_program(const History& history, const History& waiter) {
  const std::uint64_t start_us = waiter.tape().process.start_us;
  return !history.worker->ranks_by_device.empty() && history.exit_status == 0 &&
         history.tape().process.host == waiter.tape().process.host &&
         history.end_us.value_or(start_us) < start_us;
}

Wait::Missing stranger(const Evidence& evidence, std::int32_t rank, const History& waiter) {
  const Wait::Missing missing = missing_rank(evidence, rank);
  const bool is_another = missing.history && is_of_earlier_program(*missing.history, waiter);
  return is_another ? Wait::Missing{} : missing;
}

Wait from_absence(const Evidence& evidence, const Absence& absence) {
  const Meeting& meeting = absence.meeting;
  Wait wait{.place = evidence.place_of(meeting)};
  for (const Party& party : meeting.parties) {
    if (party.call) wait.waiters.push_back(evidence.view(party.call));
  }
  wait.is_message = is_point_to_point(wait.waiters.front().signature.function);
  std::set<std::int32_t> free_ranks;
  for (const Party& party : absence.free_parties) free_ranks.insert(party.rank);
  for (const Party& party : meeting.parties) {
    if (party.call) continue;
    wait.missing.push_back(
        party.process == kNoProcess
            ? stranger(evidence, guess_rank(evidence, meeting, wait.waiters.front(), party),
                       *wait.waiters.front().history)
            : Wait::Missing{evidence.rank_of(party), &evidence.histories[party.process],
                            !free_ranks.contains(party.rank)});
  }
  return wait;
}

// The last thing that the process set out to do, if it is a join or an operation and never got as
// far as the library. It is then waiting in the store, from C++, which no tape shows.
std::optional<CallView> last_unfinished(const Evidence& evidence, const History& history) {
  const bool has_timed_out =
      history.exception && history.at(*history.exception).as<Exception>()->is_communication;
  if (!has_timed_out && (history.exception || history.exit_status)) return std::nullopt;
  for (EventIndex index = history.exception.value_or(history.size()); index-- > 0;) {
    const Event& event = history.at(index);
    if (event.as<GroupJoin>() != nullptr) {
      return has_timed_out ? std::optional(evidence.bare_view({history.id, index})) : std::nullopt;
    }
    if (event.as<SpanBegin>() != nullptr) {
      const Span& span = *history.span_around(index);
      return !span.end || span.raised ? std::optional(evidence.view(history, span)) : std::nullopt;
    }
    if (event.as<StoreWait>() || event.as<Call>() || event.as<CommCreate>() ||
        event.as<CommSplit>() || event.as<ModelInput>())
      break;
  }
  return std::nullopt;
}

void add_rendezvous_waits(const Evidence& evidence, std::vector<Wait>& waits) {
  std::map<const Group*, std::vector<CallView>> stuck;
  for (const History& history : evidence.histories) {
    const std::optional<CallView> call = last_unfinished(evidence, history);
    if (call && call->group != nullptr && !is_point_to_point(call->signature.function)) {
      stuck[call->group].push_back(*call);
    }
  }
  for (const Group& group : evidence.groups.all()) {
    const auto found = stuck.find(&group);
    if (found == stuck.end()) continue;
    Wait wait{.waiters = found->second, .place = group.label(), .is_in_store = true};
    const Ranks waiting = ranks_of(wait.waiters);
    const bool is_joining = wait.waiters.front().operation == nullptr;
    for (std::size_t place = 0; place < group.members.size(); ++place) {
      const Group::Member& member = group.members[place];
      const std::int32_t rank = group.global_rank(static_cast<std::int32_t>(place));
      const bool has_come =
          member.history != nullptr && (is_joining || !member.collectives.empty());
      if (!has_come && !std::binary_search(waiting.begin(), waiting.end(), rank)) {
        wait.missing.push_back(missing_rank(evidence, rank));
      }
    }
    // The rank that makes the communicator's id does reach NCCL, and is waiting there for these.
    std::erase_if(waits, [&](const Wait& other) {
      if (other.waiters.front().group != &group || other.is_message || wait.missing.empty())
        return false;
      // Where a tape is cut, the machine holds ranks in a creation that they had long left.
      std::copy_if(other.waiters.begin(), other.waiters.end(), std::back_inserter(wait.waiters),
                   [&](const CallView& call) { return !wait.lacks(*call.history); });
      return true;
    });
    if (!wait.missing.empty()) waits.push_back(std::move(wait));
  }
}

// Stores put prefixes before keys, so one may be the end of the other.
bool is_set_by(const History& history, std::string_view key) {
  return std::any_of(history.store_sets.begin(), history.store_sets.end(),
                     [&](const StoreSet* set) {
                       return set->key == key || set->key.ends_with("/" + std::string(key)) ||
                              key.ends_with("/" + set->key);
                     });
}

void add_key_waits(const Evidence& evidence, std::vector<Wait>& waits) {
  std::map<std::vector<std::string>, std::vector<const History*>> by_keys;
  for (const History& history : evidence.histories) {
    if (history.store_wait)
      by_keys[history.at(*history.store_wait).as<StoreWait>()->keys].push_back(&history);
  }
  for (const auto& entry : by_keys) {
    const auto unset =
        std::find_if(entry.first.begin(), entry.first.end(), [&](const std::string& key) {
          return std::none_of(evidence.histories.begin(), evidence.histories.end(),
                              [&](const History& each) { return is_set_by(each, key); });
        });
    if (unset == entry.first.end()) continue;  // the answer is on its way
    Wait wait{.place = fmt::format("key '{}' of the store", first_line(*unset)),
              .is_in_store = true,
              .is_for_any = true};
    for (const History* history : entry.second) {
      const EventIndex index = history->store_wait.value_or(0);
      const auto* asked = history->at(index).as<StoreWait>();
      wait.waiters.push_back({.history = history,
                              .index = index,
                              .rank = history->rank(),
                              .name = "the store",
                              .stack = asked->stack});
      wait.is_open_to_strangers |= !asked->is_jobs_own;
    }
    const Ranks waiting = ranks_of(wait.waiters);
    for (std::int32_t rank = 0; rank < evidence.job.world_size; ++rank) {
      if (!std::binary_search(waiting.begin(), waiting.end(), rank)) {
        wait.missing.push_back(missing_rank(evidence, rank));
      }
    }
    waits.push_back(std::move(wait));
  }
}

// A rank that wakes up after the others have timed out still makes the call, so the machine sees
// nothing missing there.
void add_past_waits(const Evidence& evidence, std::vector<Wait>& waits) {
  const History* first = nullptr;
  std::uint64_t time_us = 0;
  for (const History& history : evidence.histories) {
    const bool has_raised =
        history.exception && history.at(*history.exception).as<Exception>()->is_communication;
    if (!has_raised && history.signal != SIGABRT) continue;
    const std::optional<std::uint64_t> own = history.gave_up_after(0);
    if (!own || (first != nullptr && time_us <= *own)) continue;
    first = &history;
    time_us = *own;
  }
  if (first == nullptr) return;
  for (const Group& group : evidence.groups.all()) {
    std::vector<std::size_t> counts;
    for (const Group::Member& member : group.members) {
      counts.push_back(member.history ? member.position_at(member.history->index_at(time_us)) : 0);
    }
    const std::size_t position = *std::min_element(counts.begin(), counts.end());
    Wait wait{.place = fmt::format("{}, collective #{}", group.label(), number_at(group, position)),
              .is_past = true};
    for (std::size_t place = 0; place < counts.size(); ++place) {
      const Group::Member& member = group.members[place];
      if (counts[place] > position) {
        wait.waiters.push_back(evidence.view(*member.history, *member.collectives[position]));
      } else if (member.collectives.size() > position) {
        wait.missing.push_back({member.history->rank(), member.history});
      }
    }
    if (!wait.waiters.empty() && !wait.missing.empty()) waits.push_back(std::move(wait));
  }
}

}  // namespace

std::uint64_t Wait::since_us() const {
  std::uint64_t since = ~std::uint64_t{0};
  for (const CallView& call : waiters)
    since = std::min(since, call.history->at(call.index).time_us);
  return since;
}

std::optional<std::uint64_t> Wait::gave_up_us() const {
  std::optional<std::uint64_t> first;
  for (const CallView& call : waiters) {
    const std::optional<std::uint64_t> own = call.history->gave_up_after(call.index);
    if (own && (!first || *own < *first)) first = own;
  }
  return first;
}

bool Wait::lacks(const History& history) const {
  return std::any_of(missing.begin(), missing.end(),
                     [&](const Missing& each) { return each.history == &history; });
}

const CallView& Wait::call_of(const History& waiter) const {
  return *std::find_if(waiters.begin(), waiters.end(),
                       [&](const CallView& call) { return call.history == &waiter; });
}

Ranks Wait::missing_ranks() const {
  Ranks ranks;
  for (const Missing& each : missing) {
    if (each.rank >= 0) ranks.push_back(each.rank);
  }
  return sorted(std::move(ranks));
}

std::vector<Wait> collect_waits(const Evidence& evidence) {
  std::vector<Wait> waits;
  // One operation can be many messages, as a gather is. Its waiters belong together.
  std::map<std::string, std::size_t> by_place;
  for (const Absence& absence : evidence.standstill.absences) {
    Wait wait = from_absence(evidence, absence);
    const bool is_part = absence.meeting.kind == MeetingKind::message && !wait.is_message;
    const std::size_t index =
        is_part ? by_place.try_emplace(wait.place, waits.size()).first->second : waits.size();
    if (index == waits.size()) {
      waits.push_back(std::move(wait));
    } else {
      waits[index].waiters.push_back(wait.waiters.front());
      waits[index].missing.push_back(wait.missing.front());
    }
  }
  add_rendezvous_waits(evidence, waits);
  add_key_waits(evidence, waits);
  add_past_waits(evidence, waits);
  return waits;
}

Ranks ranks_awaiting_messages_of(const Evidence& evidence, std::int32_t rank) {
  Ranks ranks;
  for (const Absence& absence : evidence.standstill.absences) {
    if (absence.meeting.kind != MeetingKind::message) continue;
    const Wait wait = from_absence(evidence, absence);
    if (wait.is_message && wait.missing_ranks() == Ranks{rank})
      ranks.push_back(wait.waiters.front().rank);
  }
  return sorted(std::move(ranks));
}

void add_waiters(const Evidence& evidence, const Wait& wait, Candidate& candidate,
                 bool with_lines) {
  for (const CallView& call : wait.waiters) {
    if (!with_lines) break;
    add_site(candidate.finding, evidence, call,
             wait.is_for_any ? "waiting for " + wait.place
                             : "waiting in " + describe(evidence.catalog, call),
             false);
  }
  const Ranks ranks = ranks_of(wait.waiters);
  candidate.finding.notes.push_back(fmt::format(
      "{} {} left waiting {}{}", name_ranks(ranks), agree(ranks, "was", "were"),
      wait.is_for_any ? "for " : "in " + wait.waiters.front().name + ", on ", wait.place));
}

}  // namespace ranktape
