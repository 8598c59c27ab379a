#include "replay/shrink/suspects.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

namespace ranktape::shrink {
namespace {

// The root or the peer of the first call from where the finding begins, for each rank.
std::map<std::int32_t, std::int32_t> find_partners(const Finding& finding, const Job& job,
                                                   const cut::Rosters& rosters) {
  std::map<std::int32_t, std::int32_t> partners;
  for (ProcessId process = 0; process < job.workers.size(); ++process) {
    const Worker& worker = job.workers[process];
    const auto beginning = finding.beginnings.find(worker.tape->id);
    if (beginning == finding.beginnings.end()) continue;
    for (EventIndex at = beginning->second; at < worker.tape->events.size(); ++at) {
      const auto* call = worker.tape->events[at].as<Call>();
      if (call == nullptr) continue;
      const Placement* placement = rosters.placement(process, call->comm);
      const std::int32_t peer = call->signature.peer;
      if (placement != nullptr && peer >= 0 && peer < placement->size) {
        partners[worker.rank] = rosters.members(placement->communicator)[peer];
      }
      break;
    }
  }
  return partners;
}

// For each rank, how many communicators it shares with these.
std::vector<std::size_t> count_ties(const std::vector<std::int32_t>& ranks, const Job& job,
                                    const cut::Rosters& rosters) {
  std::vector<std::size_t> ties(job.world_size);
  for (const auto& [communicator, members] : rosters.all()) {
    if (std::find_first_of(members.begin(), members.end(), ranks.begin(), ranks.end()) ==
        members.end()) {
      continue;
    }
    for (const std::int32_t rank : members) {
      if (rank >= 0 && rank < job.world_size) ++ties[rank];
    }
  }
  return ties;
}

}  // namespace

std::vector<std::int32_t> rank_suspects(const Finding& finding, const Job& job,
                                        const cut::Rosters& rosters) {
  std::vector<std::int32_t> order;
  std::vector<bool> is_taken(job.world_size);
  const auto is_rank = [&](std::int32_t rank) { return rank >= 0 && rank < job.world_size; };
  const auto take = [&](std::int32_t rank) {
    if (!is_rank(rank) || is_taken[rank]) return;
    is_taken[rank] = true;
    order.push_back(rank);
  };

  // A culprit, a witness of each line, and a root if ranks disagree about that.
  if (!finding.culprits.empty()) take(finding.culprits.front());
  std::set<std::int32_t> cited;
  for (const Site& site : finding.sites) {
    cited.insert(site.ranks.begin(), site.ranks.end());
    const bool has_witness = std::any_of(site.ranks.begin(), site.ranks.end(), [&](auto rank) {
      return is_rank(rank) && is_taken[rank];
    });
    if (!has_witness && !site.ranks.empty()) take(site.ranks.front());
  }
  const std::map<std::int32_t, std::int32_t> partners = find_partners(finding, job, rosters);
  std::set<std::int32_t> named;
  for (const std::int32_t rank : order) {
    if (partners.contains(rank)) named.insert(partners.at(rank));
  }
  if (named.size() > 1) std::for_each(named.begin(), named.end(), take);

  // Then those that can outvote the culprit.
  for (const Worker& worker : job.workers) {
    if (finding.beginnings.contains(worker.tape->id)) cited.insert(worker.rank);
  }
  const std::vector<std::size_t> ties = count_ties(order, job, rosters);
  const Ranks recorded = job.recorded_ranks();
  std::vector<std::int32_t> rest(job.world_size);
  std::iota(rest.begin(), rest.end(), 0);
  std::ranges::stable_sort(rest, std::greater(), [&](std::int32_t rank) {
    return std::tuple(std::ranges::binary_search(recorded, rank),
                      !std::ranges::binary_search(finding.culprits, rank), cited.contains(rank),
                      ties[rank]);
  });
  std::for_each(rest.begin(), rest.end(), take);
  return order;
}

}  // namespace ranktape::shrink
