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

// Whether nothing on the tapes holds the rank's host, though a call of its own is on a GPU's
// stream.
bool may_run_ahead(const Evidence& evidence, const History& history, const Wait& wait) {
  const Span* span = history.span_around(wait.call_of(history).index);
  return !wait.is_in_store && !evidence.machine.is_blocked(history.id) &&
         !(span && span->is_on_host);
}

// Another thread or process could set a key at any time. So without a timeout, a standstill is
// certain only if every rank has been seen in its wait, with no thread or child to help it.
// Returns the processes for which just the proof of their blocking is missing.
std::optional<std::vector<std::uint32_t>> doubts_about_standstill(const Evidence& evidence,
                                                                  const Hangs& hangs) {
  if (std::ssize(evidence.histories) != evidence.job.world_size) return std::nullopt;
  std::vector<std::uint32_t> doubts;
  for (const History& each : evidence.histories) {
    if (each.exit_status == 0 && !each.ended_after_stop()) continue;
    const Wait* wait = hangs.own_wait(&each);
    const Sighting* seen =
        each.sighting_at(each.stop != nullptr ? each.stop_us : ~std::uint64_t{0});
    if (wait == nullptr || seen == nullptr || !seen->is_alone) return std::nullopt;
    // A GPU's host spins while it waits, so its activity says nothing.
    if (evidence.machine.is_blocked(each.id) && !wait->is_in_store) continue;
    if (may_run_ahead(evidence, each, *wait)) {
      doubts.push_back(each.tape().process.pid);
    } else if (seen->activity != Activity::sleeping ||
               (wait->is_in_store ? wait->is_open_to_strangers
                                  : !is_held_in_backward(each, *wait))) {
      return std::nullopt;
    }
  }
  return doubts;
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

void explain_as_limit(Finding& finding) {
  finding.code = "simulator-limit";
  finding.severity = Severity::warning;
  finding.message += " under virtual GPUs, though they might not on real ones";
  finding.notes = {
      "virtual GPUs compute on the host, so a rank may have waited for its collective "
      "where a real GPU would have let it run ahead to the call that the others need"};
  finding.help = {{"run it under `ranktape record` on GPUs to settle this"}};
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
  const bool needs_eager_wait = std::any_of(steps.begin(), steps.end(), [&](const CycleStep& step) {
    const History& waiter = *step.waiter.history;
    return waiter.tape().process.virtual_gpus > 0 &&
           may_run_ahead(evidence, waiter, *hangs.own_wait(&waiter));
  });
  Candidate& candidate = report_deadlock(evidence, std::move(steps), diagnosis);
  if (needs_eager_wait) {
    explain_as_limit(candidate.finding);
    return true;
  }
  candidate.finding.culprits = minority_of(path);
  for (const Wait* wait : path) {
    if (wait->waiters.size() > 1) add_waiters(evidence, *wait, candidate, false);
  }
  return true;
}

}  // namespace

bool find_mutual_waits(const Evidence& evidence, const Hangs& hangs, Diagnosis& diagnosis) {
  if (!evidence.standstill.deadlocks.empty() || hangs.waits.empty()) return false;
  const auto doubts = doubts_about_standstill(evidence, hangs);
  std::set<const Wait*> known;
  bool has_found = false;
  for (const Wait& wait : hangs.waits) {
    if ((doubts && doubts->empty()) || hangs.hung_us(wait)) {
      has_found |= follow(evidence, hangs, wait, known, diagnosis);
    }
  }
  if (doubts && !doubts->empty()) {
    Diagnosis trial;
    known.clear();
    if (follow(evidence, hangs, hangs.waits.front(), known, trial)) diagnosis.cycle_needs = *doubts;
  }
  return has_found;
}

}  // namespace ranktape
