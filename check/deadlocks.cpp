// Ranks that wait for each other in a cycle.
#include "check/deadlocks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "check/deadlock_report.hpp"
#include "check/detectors.hpp"
#include "check/sites.hpp"
#include "check/slips.hpp"
#include "check/waits.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// M9: NCCL makes sends and receives of these, so one rank's ncclAlltoAll can meet another's own
// sends. The machine pairs collectives only with collectives, and sees a cycle.
bool may_be_one_exchange(const Evidence& evidence, const Deadlock& deadlock) {
  const Link& first = deadlock.links.front();
  bool has_collective = false;
  bool has_message = false;
  for (const Link& link : deadlock.links) {
    const Function function = evidence.bare_view(link.waiter.call).signature.function;
    const bool expands = function == Function::all_to_all || function == Function::gather ||
                         function == Function::scatter;
    const CallView call = evidence.view(link.waiter.call);
    const bool is_other_operation =
        call.operation != nullptr &&
        call.signature.function != evidence.view(first.waiter.call).signature.function;
    if (link.meeting.communicator != first.meeting.communicator || is_other_operation ||
        !(expands || is_point_to_point(function))) {
      return false;
    }
    (expands ? has_collective : has_message) = true;
  }
  return has_collective && has_message;
}

// Jobs keep gloo groups for background threads, as for checkpoints. So until somebody gives up, a
// rank that is known to have helpers may yet make its first call on such a group.
bool may_be_broken_by_a_thread(const Evidence& evidence, const Deadlock& deadlock) {
  bool has_helpers = false;
  for (const Link& link : deadlock.links) {
    const History& waiter = evidence.histories[link.waiter.process];
    const auto& limit = evidence.options.hang_limit;
    const bool is_overdue =
        limit && waiter.at(link.waiter.call.event).time_us + limit->patience_us <= limit->now_us;
    if (is_overdue || waiter.is_over || waiter.stop != nullptr ||
        waiter.gave_up_after(link.waiter.call.event))
      return false;
    const auto* call = waiter.at(link.waiter.call.event).as<Call>();
    if (call == nullptr || call->stream != 0 || link.awaited.call ||
        link.awaited.process == kNoProcess)
      continue;
    const Group* group = evidence.view(link.waiter.call).group;
    const bool is_for_helpers =
        group != nullptr && group->definition->description != "default_pg" &&
        std::any_of(group->members.begin(), group->members.end(), [&](const Group::Member& member) {
          return member.history && member.history->id == link.awaited.process &&
                 member.collectives.empty();
        });
    if (!is_for_helpers) continue;
    const Sighting* seen = evidence.histories[link.awaited.process].sighting_at(~std::uint64_t{0});
    has_helpers |= seen != nullptr && seen->stack && !seen->is_alone;
  }
  return has_helpers;
}

// It needs a wait that the user's schedule adds, and that the run need not have had.
bool is_schedules_doing(const Evidence& evidence, const Deadlock& deadlock) {
  return evidence.options.schedule &&
         std::any_of(deadlock.open_waits.begin(), deadlock.open_waits.end(), [](OpenWait wait) {
           return wait != OpenWait::unbuffered_send && wait != OpenWait::idle_rank &&
                  wait != OpenWait::peer_connect;
         });
}

// Ranks that belong to two meetings, and have started just one of them, disagree about their order.
// Only they have a vote: the other members would wait whichever side is right.
std::vector<CallView> outvoted_between(const Evidence& evidence, const Meeting& one,
                                       const Meeting& other) {
  std::map<std::int32_t, const Party*> others;
  std::array<std::size_t, 2> strangers{};
  for (const Party& party : other.parties) {
    if (party.process == kNoProcess) ++strangers[1];
    others[evidence.rank_of(party)] = &party;
  }
  std::array<std::vector<Origin>, 2> sides;
  std::size_t unheard = 0;
  for (const Party& party : one.parties) {
    const auto twin = others.find(evidence.rank_of(party));
    if (party.process == kNoProcess) {
      ++strangers[0];
    } else if (twin != others.end() && party.has_started != twin->second->has_started) {
      party.has_started ? sides[0].push_back(party.call) : sides[1].push_back(twin->second->call);
    } else if (twin != others.end()) {
      ++unheard;
    }
  }
  unheard += std::min(strangers[0], strangers[1]);
  if (sides[0].size() > sides[1].size()) std::swap(sides[0], sides[1]);
  std::vector<CallView> calls;
  if (sides[0].size() + unheard >= sides[1].size()) return calls;
  for (const Origin call : sides[0]) calls.push_back(evidence.view(call));
  return calls;
}

void blame_the_outvoted(const Evidence& evidence, const Deadlock& deadlock, Finding& finding) {
  std::vector<const Meeting*> collectives;
  for (const Link& link : deadlock.links) {
    if (link.meeting.parties.size() > 2) collectives.push_back(&link.meeting);
  }
  for (std::size_t one = 0; one < collectives.size() && finding.culprits.empty(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      for (const CallView& call :
           outvoted_between(evidence, *collectives[one], *collectives[other])) {
        finding.culprits.push_back(call.rank);
        add_site(finding, evidence, call, describe(evidence.catalog, call), true);
      }
    }
  }
  finding.culprits = sorted(std::move(finding.culprits));
}

// In a pipeline, the stages before a fault finish and gather in the next collective, so their
// number proves nothing. What counts is a stage that both of its neighbours still exchange messages
// with.
void blame_in_pipeline(const Evidence& evidence, const Deadlock& deadlock, Finding& finding) {
  const auto is_message = [](const Link& link) {
    return link.meeting.kind == MeetingKind::message;
  };
  const auto message = std::find_if(deadlock.links.begin(), deadlock.links.end(), is_message);
  if (!finding.culprits.empty() ||
      std::count_if(deadlock.links.begin(), deadlock.links.end(), is_message) != 1)
    return;
  const CallView call = evidence.view(message->waiter.call);
  const std::vector<Span>& spans = call.history->spans;
  if (std::none_of(spans.begin(), spans.end(), [&](const Span& span) {
        return span.begin < call.index && span.stack == call.stack;
      })) {
    return;
  }
  const std::int32_t stage = evidence.rank_of(message->awaited);
  // A neighbour that is no member of the stage's collective would wait whoever is at fault.
  const auto next =
      std::next(message) == deadlock.links.end() ? deadlock.links.begin() : message + 1;
  const std::vector<Party>& members = next->meeting.parties;
  Ranks neighbours = ranks_awaiting_messages_of(evidence, stage);
  std::erase_if(neighbours, [&](std::int32_t rank) {
    return std::none_of(members.begin(), members.end(), [&](const Party& member) {
      return !member.call && evidence.rank_of(member) == rank;
    });
  });
  if (neighbours.empty()) return;
  if (neighbours.size() > 1) finding.culprits = {stage};
  finding.notes = {fmt::format("rank {} has left the loop in which {} still {} messages with it",
                               stage, name_ranks(neighbours),
                               agree(neighbours, "exchanges", "exchange"))};
  finding.help = {{"run the same number of micro-batches on every stage"}};
}

}  // namespace

bool can_follow(const Evidence& evidence, const Deadlock& deadlock) {
  return !deadlock.links.empty() &&
         std::all_of(deadlock.links.begin(), deadlock.links.end(),
                     [](const Link& link) { return link.waiter.call; }) &&
         !may_be_one_exchange(evidence, deadlock);
}

bool was_escaped(const Evidence& evidence, const Deadlock& deadlock) {
  bool all_ended_well = true;
  for (const Link& link : deadlock.links) {
    const History& history = evidence.histories[link.waiter.process];
    if (history.is_complete[link.waiter.call.event]) return true;
    all_ended_well &= history.exit_status == 0 && !history.gave_up_after(link.waiter.call.event);
  }
  return all_ended_well;
}

Finding& report_cycle(const Evidence& evidence, const Deadlock& deadlock, Diagnosis& diagnosis) {
  std::vector<CycleStep> steps;
  steps.reserve(deadlock.links.size());
  for (const Link& link : deadlock.links) {
    steps.push_back({evidence.view(link.waiter.call), evidence.place_of(link.meeting),
                     evidence.rank_of(link.awaited)});
  }
  Finding& finding = report_deadlock(evidence, std::move(steps), diagnosis).finding;
  blame_the_outvoted(evidence, deadlock, finding);
  blame_in_pipeline(evidence, deadlock, finding);
  explain_open_waits(evidence, deadlock, finding);
  constexpr std::size_t kLinksMax = 8;  // each costs a pass over two tapes
  for (std::size_t at = 0; at < std::min(deadlock.links.size(), kLinksMax); ++at) {
    const Link& link = deadlock.links[at];
    if (explain_by_slip(evidence, link.waiter, link.awaited, finding)) break;
  }
  return finding;
}

void find_deadlocks(const Evidence& evidence, Diagnosis& diagnosis) {
  for (const Deadlock& deadlock : evidence.standstill.deadlocks) {
    if (!can_follow(evidence, deadlock)) {
      diagnosis.unknowns.emplace_back(
          "the ranks' calls pair up in a way that ranktape cannot follow");
      continue;
    }
    if (may_be_broken_by_a_thread(evidence, deadlock)) continue;
    Finding& finding = report_cycle(evidence, deadlock, diagnosis);
    if (was_escaped(evidence, deadlock) || is_schedules_doing(evidence, deadlock)) {
      finding.schedule = to_string(evidence.schedule);
    }
    // Ranks on their way to these calls could still make a majority, and on gloo a sighting is due.
    finding.is_settled =
        std::all_of(deadlock.links.begin(), deadlock.links.end(), [&](const Link& link) {
          const auto* call =
              evidence.histories[link.waiter.process].at(link.waiter.call.event).as<Call>();
          return link.meeting.parties.size() == 2 && (call == nullptr || call->stream != 0);
        });
    // A send that NCCL has buffered finishes soon after, and the deadlock turns out to be escaped.
    finding.is_settled &= evidence.histories.front().tape().process.virtual_gpus > 0;
  }
}

}  // namespace ranktape
