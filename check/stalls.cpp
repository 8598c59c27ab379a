// Ranks that keep others waiting from somewhere else: a data loader, a file, a lock.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "check/hangs.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

struct Stall {
  std::map<std::int32_t, std::uint64_t> ranks;  // each with the time up to which it was awaited
  std::set<std::int32_t> culprits;
  const Wait* longest = nullptr;
  std::uint64_t until_us = 0;
  bool is_hang = false;
};

bool is_stalled(const Evidence& evidence, const Hangs& hangs, const Wait::Missing& missing,
                std::uint64_t at_us, bool may_await_message) {
  if (!missing.is_fully_recorded()) return false;
  // A tape that was copied too early looks the same, unless it shows an end or is being followed.
  const History& history = *missing.history;
  const bool is_current = history.is_over || history.stop != nullptr || evidence.options.hang_limit;
  if (!is_current || history.end_us.value_or(at_us) < at_us) return false;
  if (history.exception && history.at(*history.exception).time_us < at_us) return false;
  const Wait* own = hangs.own_wait(&history);
  if (own == nullptr) return !missing.is_held;
  if (may_await_message && own->is_message && !missing.is_held) return true;
  // It woke up, and began to wait, only after the others had given up.
  return own->call_of(history).history->at(own->call_of(history).index).time_us > at_us;
}

Stall find_stall(const Evidence& evidence, const Hangs& hangs, bool may_await_message) {
  Stall stall;
  for (const Wait& wait : hangs.waits) {
    const std::optional<std::uint64_t> hung = hangs.hung_us(wait);
    const std::uint64_t until = hung.value_or(wait.waiters.front().history->stop_us);
    const History& waiter = *wait.waiters.front().history;
    const bool was_interrupted = waiter.stop && waiter.stop->reason == StopReason::interrupted;
    if ((!hung && !was_interrupted) ||
        until < wait.since_us() + (hung ? kOneSecondUs / 2 : kNoteworthyUs))
      continue;
    Ranks stalled;
    for (const Wait::Missing& missing : wait.missing) {
      if (is_stalled(evidence, hangs, missing, until, may_await_message))
        stalled.push_back(missing.rank);
    }
    if (stalled.empty()) continue;
    for (const std::int32_t rank : stalled) stall.ranks.emplace(rank, until);
    // Nothing says which rank was to set a key, unless only one can.
    if (hung && (!wait.is_for_any || wait.missing.size() == 1)) {
      stall.culprits.insert(stalled.begin(), stalled.end());
    }
    stall.is_hang |= hung.has_value();
    if (stall.longest != nullptr && stall.longest->since_us() <= wait.since_us()) continue;
    stall.longest = &wait;
    stall.until_us = until;
  }
  // Ranks that only might have set a key are no suspects beside one that is surely missing.
  if (!stall.culprits.empty()) {
    std::erase_if(stall.ranks,
                  [&](const auto& entry) { return !stall.culprits.contains(entry.first); });
  }
  return stall;
}

std::string_view state_of(Activity activity) {
  switch (activity) {
    case Activity::running: return "busy";
    case Activity::sleeping: return "asleep or blocked";
    case Activity::in_disk_wait: return "waiting for a disk or a file server";
    case Activity::stopped: return "stopped by a signal or a debugger";
    default: return "alive";
  }
}

// Where they are, as the launcher saw them; or else where they last were.
void add_whereabouts(const Evidence& evidence, const Stall& stall, Finding& finding) {
  const Catalog& catalog = evidence.catalog;
  std::map<std::string, Ranks> by_state;
  bool has_stack = false;
  for (const auto& [rank, time_us] : stall.ranks) {
    const History& history = *evidence.history_of(rank);
    const Sighting* seen = history.sighting_at(time_us);
    std::string state(state_of(seen != nullptr ? seen->activity : Activity::unknown));
    if (seen != nullptr && seen->stack) {
      has_stack = true;
      add_site(finding, evidence, history, rank, seen->stack, "stuck here", true);
      state += " in " + outline(catalog, seen->stack);
    } else {
      state += ", and in no call that waits for another rank";
      add_last_call(finding, evidence, history, true, time_us);
    }
    by_state[state].push_back(rank);
  }
  for (const auto& [state, ranks] : by_state) {
    finding.notes.push_back(
        fmt::format("{} {} {}", name_ranks(ranks), agree(ranks, "was", "were"), state));
  }
  finding.help = {{fmt::format(
      "{}: data, a file, a lock; if it is only slow, raise the timeout",
      has_stack ? "see what that line waits for" : "see what comes after the last call")}};
}

}  // namespace

bool find_stalled_ranks(const Evidence& evidence, const Hangs& hangs, bool may_await_message,
                        Diagnosis& diagnosis) {
  const Stall stall = find_stall(evidence, hangs, may_await_message);
  if (stall.longest == nullptr) return false;
  Candidate& candidate = diagnosis.add("rank-stalled");
  Ranks stalled;
  for (const auto& [rank, time_us] : stall.ranks) {
    stalled.push_back(rank);
    const History& history = *evidence.history_of(rank);
    candidate.begins_at(history, history.index_at(time_us));
  }
  Finding& finding = candidate.finding;
  const Wait& wait = *stall.longest;
  const std::uint64_t seconds =
      (stall.until_us - wait.since_us() + kOneSecondUs / 2) / kOneSecondUs;
  finding.message =
      wait.is_for_any
          ? fmt::format("{} had not set the awaited key after {} s", name_ranks(stalled), seconds)
          : fmt::format("{} had not reached {} after {} s", name_ranks(stalled),
                        wait.waiters.front().name, seconds);
  finding.context = wait.place;
  finding.culprits.assign(stall.culprits.begin(), stall.culprits.end());
  add_whereabouts(evidence, stall, finding);
  add_waiters(evidence, wait, candidate);
  if (!stall.is_hang) {
    finding.severity = Severity::warning;
    finding.notes.emplace_back("the job was interrupted, so this may have been only slow");
  }
  return true;
}

}  // namespace ranktape
