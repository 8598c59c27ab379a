// Words the part of a deadlock that depends on timing or on the machine.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/deadlocks.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

void explain_frees(const Evidence& evidence, const Deadlock& deadlock, Finding& finding) {
  Ranks ranks;
  for (const Origin origin : deadlock.events) {
    const History& history = evidence.histories[origin.process];
    if (const auto* freed = history.at(origin.event).as<Free>()) {
      ranks.push_back(history.worker->rank_on(freed->device));
      if (freed->stack && user_frame(evidence.catalog, freed->stack).line != 0) {
        add_site(finding, evidence, history, ranks.back(), freed->stack,
                 "cudaFree waits for all work on the GPU", true);
      }
    }
  }
  ranks = sorted(std::move(ranks));
  finding.culprits = ranks;
  finding.notes = {fmt::format(
      "{} {} memory between two calls; cudaFree waits for the first call to finish, and that needs "
      "the second",
      name_ranks(ranks), agree(ranks, "frees", "free"))};
  finding.help = {
      {"free the memory after both calls, or with cudaFreeAsync; in PyTorch, look for "
       "torch.cuda.empty_cache(), or an allocator that is short of memory"}};
}

// Each link's awaited call is behind the next link's waiter, on one GPU.
void explain_kernel_order(const Evidence& evidence, const Deadlock& deadlock, Finding& finding) {
  const std::vector<Link>& links = deadlock.links;
  const auto name = [&](Origin call, const Meeting& meeting) {
    const CallView view = evidence.view(call);
    return fmt::format("{} on {}", view.name,
                       view.group != nullptr
                           ? view.group->label()
                           : fmt::format("communicator {}", meeting.communicator));
  };
  std::map<std::int32_t, std::string> orders;
  for (std::size_t at = 0; at < links.size(); ++at) {
    const Link& behind = links[at];
    const Link& ahead = links[(at + 1) % links.size()];
    if (!behind.awaited.call || behind.meeting.communicator == ahead.meeting.communicator) continue;
    orders[evidence.rank_of(behind.awaited)] =
        fmt::format("{} {} {}", name(ahead.waiter.call, ahead.meeting),
                    ahead.waiter.call < behind.awaited.call ? "before" : "after",
                    name(behind.awaited.call, behind.meeting));
  }
  finding.notes.clear();
  for (const auto& [rank, order] : orders) {
    finding.notes.push_back(fmt::format("rank {} issues {}", rank, order));
  }
  if (deadlock.needs(OpenWait::kernel_slot)) {
    finding.culprits.clear();
    finding.notes.emplace_back(
        "nothing orders these kernels on their GPUs; where they do not all fit at once, each GPU "
        "may start another one first");
    finding.help = {
        {"make one stream wait for the other, or set NCCL_LAUNCH_ORDER_IMPLICIT=1 (NCCL 2.26)"}};
    return;
  }
  finding.notes.emplace_back(
      "that passes only while a GPU runs the kernels of both groups at once, which NCCL does not "
      "promise");
  finding.help = {{"make all ranks issue their groups' calls in one order, asynchronous ones too"}};
}

}  // namespace

void explain_open_waits(const Evidence& evidence, const Deadlock& deadlock, Finding& finding) {
  if (deadlock.needs(OpenWait::kernel_order) || deadlock.needs(OpenWait::kernel_slot)) {
    explain_kernel_order(evidence, deadlock, finding);
  }
  if (deadlock.needs(OpenWait::free)) explain_frees(evidence, deadlock, finding);
  if (deadlock.needs(OpenWait::collective_connect)) {
    finding.notes.emplace_back(
        "a communicator's first collective may block the host until all ranks have issued theirs, "
        "even if it is asynchronous");
  }
  if (deadlock.needs(OpenWait::full_queue)) {
    finding.notes.emplace_back(
        "a call may block the host while earlier ones of its communicator are unfinished, if "
        "NCCL's queue is full");
  }
}

}  // namespace ranktape
