// Ranks that wait for each other in a cycle.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "check/deadlock_report.hpp"
#include "check/detectors.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// The run itself got through: a call on the cycle finished, or all of its ranks ended well.
bool was_escaped(const Evidence& evidence, const Deadlock& deadlock) {
  bool all_ended_well = true;
  for (const Link& link : deadlock.links) {
    const History& history = evidence.histories[link.waiter.process];
    if (history.is_complete[link.waiter.call.event]) return true;
    all_ended_well &= history.exit_status == 0 && !history.gave_up_after(link.waiter.call.event);
  }
  return all_ended_well;
}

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

// The ranks that keep a majority waiting, if that is one-sided.
Ranks laggards_of(const Evidence& evidence, const Deadlock& deadlock) {
  Ranks laggards;
  std::set<std::int32_t> in_a_majority;
  for (const Link& link : deadlock.links) {
    Ranks started;
    Ranks late;
    for (const Party& party : link.meeting.parties) {
      (party.has_started ? started : late).push_back(evidence.rank_of(party));
    }
    if (started.size() <= late.size()) continue;
    in_a_majority.insert(started.begin(), started.end());
    laggards.push_back(evidence.rank_of(link.awaited));
  }
  const bool is_one_sided = std::none_of(laggards.begin(), laggards.end(), [&](std::int32_t rank) {
    return in_a_majority.contains(rank);
  });
  return is_one_sided ? sorted(std::move(laggards)) : Ranks{};
}

}  // namespace

void find_deadlocks(const Evidence& evidence, Diagnosis& diagnosis) {
  for (const Deadlock& deadlock : evidence.standstill.deadlocks) {
    const bool is_between_calls =
        !deadlock.links.empty() && std::all_of(deadlock.links.begin(), deadlock.links.end(),
                                               [](const Link& link) { return link.waiter.call; });
    if (!is_between_calls || may_be_one_exchange(evidence, deadlock)) {
      diagnosis.unknowns.emplace_back(
          "the ranks' calls pair up in a way that ranktape cannot follow");
      continue;
    }
    std::vector<CycleStep> steps;
    steps.reserve(deadlock.links.size());
    for (const Link& link : deadlock.links) {
      steps.push_back({evidence.view(link.waiter.call), evidence.place_of(link.meeting),
                       evidence.rank_of(link.awaited)});
    }
    Finding& finding = report_deadlock(evidence, std::move(steps), diagnosis).finding;
    finding.culprits = laggards_of(evidence, deadlock);
    if (was_escaped(evidence, deadlock)) finding.schedule = to_string(evidence.options.schedule);
    // Ranks on their way to these calls could still make a majority.
    finding.is_settled =
        std::all_of(deadlock.links.begin(), deadlock.links.end(),
                    [](const Link& link) { return link.meeting.parties.size() == 2; });
    // A send that NCCL has buffered finishes soon after, and the deadlock turns out to be escaped.
    finding.is_settled &= evidence.histories.front().tape().process.virtual_gpus > 0;
  }
}

}  // namespace ranktape
