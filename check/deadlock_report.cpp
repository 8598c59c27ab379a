#include "check/deadlock_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/forks.hpp"
#include "check/parting.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {

Candidate& report_deadlock(const Evidence& evidence, std::vector<CycleStep> steps,
                           Diagnosis& diagnosis) {
  std::rotate(steps.begin(),
              std::min_element(steps.begin(), steps.end(),
                               [](const CycleStep& one, const CycleStep& other) {
                                 return one.waiter.rank < other.waiter.rank;
                               }),
              steps.end());
  Candidate& candidate = diagnosis.add("deadlock");
  Finding& finding = candidate.finding;
  finding.columns = {"rank", "waits in", "for rank", "on"};
  Ranks ranks;
  for (const CycleStep& step : steps) {
    const CallView& call = step.waiter;
    const std::string description = describe(evidence.catalog, call);
    ranks.push_back(call.rank);
    candidate.begins_at(*call.history, call.index);
    finding.facts.push_back(
        {{std::to_string(call.rank), call.name, std::to_string(step.awaited), step.place},
         fmt::format("rank {} waits in {} for rank {}, on {}", call.rank, description, step.awaited,
                     step.place)});
    const bool is_message = is_point_to_point(call.signature.function);
    const Ref<Stack> rival = steps[&step == &steps.front() ? 1 % steps.size() : 0].waiter.stack;
    add_site_apart(finding, evidence, call, is_message ? Ref<Stack>{} : rival,
                   is_message ? call.name + ", waiting for its peer" : description, true);
  }
  for (const CycleStep& step : steps) {
    const Group* group = step.waiter.group;
    if (group != nullptr && explain_by_creation(evidence, *group, finding)) break;
  }
  ranks = sorted(std::move(ranks));
  finding.message = fmt::format("{} {}", name_ranks(ranks),
                                agree(ranks, "waits for itself", "wait for each other"));

  const auto count = [&](Function function) -> std::size_t {
    return std::count_if(steps.begin(), steps.end(), [&](const CycleStep& step) {
      return step.waiter.signature.function == function;
    });
  };
  if (count(Function::send) + count(Function::recv) == steps.size()) {
    finding.notes.emplace_back(
        count(Function::send) == steps.size()
            ? "every rank sends before it receives; a send waits for its receive, unless it is "
              "small enough to be buffered"
            : "each rank's next message is one that its peer has yet to reach");
    finding.help = {
        {"issue the sends and receives together, with batch_isend_irecv or in one NCCL "
         "group, or let every other rank receive first"}};
  } else if (const auto stored =
                 std::find_if(steps.begin(), steps.end(),
                              [](const CycleStep& step) { return step.is_in_store; });
             stored != steps.end()) {
    const bool is_for_key = stored->waiter.group == nullptr;
    finding.notes.push_back(
        is_for_key
            ? fmt::format("no rank has set {}, and those that could are waiting too", stored->place)
            : "a group's members meet in the store when it is made or first used, and that "
              "blocks the host even for an asynchronous call");
    finding.help = {{is_for_key
                         ? "set the key before the collective, or wait for it afterwards; "
                           "broadcast_object_list passes a value with no such risk"
                         : "make all ranks create their groups, and first use them, in one order"}};
  } else {
    finding.notes.emplace_back(
        "each call is right by itself, but the ranks reach them in "
        "different orders");
    finding.help = {
        {"make all ranks use their groups, and their sends and receives, in one order"}};
  }
  return candidate;
}

}  // namespace ranktape
