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

// M9: NCCL makes sends and receives of an all-to-all, so one rank's ncclAlltoAll can meet
// another's own sends. The machine pairs collectives only with collectives.
bool is_one_expanded_collective(const std::vector<CycleStep>& steps) {
  return std::all_of(steps.begin(), steps.end(), [&](const CycleStep& step) {
    const CallView& call = step.waiter;
    return call.group != nullptr && call.signature.function == Function::all_to_all &&
           step.place == steps.front().place;
  });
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
    std::vector<CycleStep> steps;
    for (const Link& link : deadlock.links) {
      if (!link.waiter.call) break;
      steps.push_back({evidence.view(link.waiter.call), evidence.place_of(link.meeting),
                       evidence.rank_of(link.awaited)});
    }
    const bool is_escaped =
        steps.size() == deadlock.links.size() && was_escaped(evidence, deadlock);
    if (steps.empty() || steps.size() < deadlock.links.size() ||
        is_one_expanded_collective(steps)) {
      diagnosis.unknowns.emplace_back(
          "the ranks' calls pair up in a way that ranktape cannot follow");
      continue;
    }
    Finding& finding = report_deadlock(evidence, std::move(steps), diagnosis);
    finding.culprits = laggards_of(evidence, deadlock);
    if (is_escaped) finding.schedule = to_string(evidence.options.schedule);
    // Ranks on their way to these calls could still make a majority.
    finding.is_settled =
        std::all_of(deadlock.links.begin(), deadlock.links.end(),
                    [](const Link& link) { return link.meeting.parties.size() == 2; });
    // A send that NCCL has buffered finishes soon after, and the deadlock turns out to be escaped.
    finding.is_settled &= evidence.histories.front().tape().process.virtual_gpus > 0;
  }
}

}  // namespace ranktape
