// Cycles of waits that pass through the store, or through a wait in C++ that no tape shows.
#include <algorithm>
#include <set>

#include "check/deadlock_report.hpp"
#include "check/hangs.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// DDP on gloo waits for its reductions before backward returns.
bool is_held_in_backward(const History& history, const Wait& wait) {
  const CallView& call = wait.call_of(history);
  const Span* span = history.span_around(call.index);
  const auto latest =
      std::find_if(history.training.rbegin(), history.training.rend(), [&](EventIndex at) {
        return history.at(at).as<BackwardBegin>() || history.at(at).as<BackwardEnd>();
      });
  return span != nullptr && span->is_on_host && latest != history.training.rend() &&
         *latest < call.index && history.at(*latest).as<BackwardBegin>() != nullptr;
}

// Another thread or process could set a key at any time. So without a timeout, a cycle is certain
// only if every rank has been seen asleep in its wait, with no thread or child to help it.
bool is_standstill_certain(const Evidence& evidence, const Hangs& hangs) {
  if (std::ssize(evidence.histories) != evidence.job.world_size) return false;
  return std::all_of(
      evidence.histories.begin(), evidence.histories.end(), [&](const History& each) {
        if (each.exit_status == 0 && !each.ended_after_stop()) return true;
        const Wait* wait = hangs.own_wait(&each);
        const Sighting* seen =
            each.sighting_at(each.stop != nullptr ? each.stop_us : ~std::uint64_t{0});
        if (wait == nullptr || seen == nullptr || !seen->is_alone) return false;
        // A GPU's host spins while it waits.
        if (evidence.machine.is_blocked(each.id) && !wait->is_in_store) return true;
        return seen->activity == Activity::sleeping &&
               (wait->is_in_store ? !wait->is_open_to_strangers : is_held_in_backward(each, *wait));
      });
}

// The ranks of a cycle that keep the larger part of it waiting.
Ranks minority_of(const std::vector<const Wait*>& cycle) {
  if (cycle.size() != 2 || cycle[0]->waiters.size() == cycle[1]->waiters.size()) return {};
  const bool is_first_smaller = cycle[0]->waiters.size() < cycle[1]->waiters.size();
  const Wait& smaller = *cycle[is_first_smaller ? 0 : 1];
  const Wait& larger = *cycle[is_first_smaller ? 1 : 0];
  Ranks ranks;
  for (const CallView& call : smaller.waiters) {
    if (larger.lacks(*call.history)) ranks.push_back(call.rank);
  }
  return sorted(std::move(ranks));
}

// Follows the waits from `first`, and reports the cycle that they end in, unless it is known.
bool follow(const Evidence& evidence, const Hangs& hangs, const Wait& first,
            std::set<const Wait*>& known, Diagnosis& diagnosis) {
  std::vector<CycleStep> steps;
  std::vector<const Wait*> path;
  std::map<const History*, std::size_t> visited;
  const History* history = first.waiters.front().history;
  while (visited.emplace(history, steps.size()).second) {
    const Wait& wait = *hangs.own_wait(history);
    if (known.contains(&wait)) return false;
    const auto is_waiting = [&](const Wait::Missing& each) {
      return each.is_fully_recorded() && hangs.own_wait(each.history) != nullptr;
    };
    const auto can_help = [&](const Wait::Missing& each) {
      return !is_waiting(each) && !(each.history != nullptr && each.history->exit_status == 0);
    };
    // Stay on the path where there is a choice, for the shortest cycle.
    auto next = std::find_if(wait.missing.begin(), wait.missing.end(), [&](const auto& each) {
      return is_waiting(each) && visited.contains(each.history);
    });
    if (next == wait.missing.end()) next = std::find_if(wait.missing.begin(), next, is_waiting);
    if (next == wait.missing.end() ||
        (wait.is_for_any && std::any_of(wait.missing.begin(), wait.missing.end(), can_help))) {
      return false;
    }
    steps.push_back({wait.call_of(*history), wait.place, next->rank, wait.is_in_store});
    path.push_back(&wait);
    history = next->history;
  }
  known.insert(path.begin(), path.end());
  const auto lead = static_cast<std::ptrdiff_t>(visited[history]);
  steps.erase(steps.begin(), steps.begin() + lead);
  path.erase(path.begin(), path.begin() + lead);
  Candidate& candidate = report_deadlock(evidence, std::move(steps), diagnosis);
  candidate.finding.culprits = minority_of(path);
  for (const Wait* wait : path) {
    if (wait->waiters.size() > 1) add_waiters(evidence, *wait, candidate, false);
  }
  return true;
}

}  // namespace

bool find_mutual_waits(const Evidence& evidence, const Hangs& hangs, Diagnosis& diagnosis) {
  if (!evidence.standstill.deadlocks.empty() || hangs.waits.empty()) return false;
  const bool is_certain = is_standstill_certain(evidence, hangs);
  std::set<const Wait*> known;
  bool has_found = false;
  for (const Wait& wait : hangs.waits) {
    if (is_certain || hangs.hung_us(wait))
      has_found |= follow(evidence, hangs, wait, known, diagnosis);
  }
  return has_found;
}

}  // namespace ranktape
