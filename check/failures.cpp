#include "check/failures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "check/blame.hpp"
#include "check/exception_report.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

// A kill leaves no trace but the launcher's noticing it, and hosts' clocks differ.
constexpr std::uint64_t kSlackUs = 2'000'000;
constexpr std::uint64_t kNever = ~std::uint64_t{0};

struct Failure {
  std::int32_t rank = 0;
  const History* history = nullptr;
  std::uint64_t time_us = 0;
  const Exception* exception = nullptr;  // null for a crash or a kill
};

bool is_crash(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
         signal == SIGABRT;
}

bool is_waiting(const History& history, const std::vector<Wait>& waits) {
  return std::any_of(waits.begin(), waits.end(), [&](const Wait& wait) {
    return std::any_of(wait.waiters.begin(), wait.waiters.end(),
                       [&](const CallView& call) { return call.history == &history; });
  });
}

// PyTorch's watchdog aborts a process whose calls do not finish.
bool has_unfinished_call(const History& history) {
  bool is_last = true;
  for (EventIndex index = history.size(); index-- > 0;) {
    const auto* call = history.at(index).as<Call>();
    if (call == nullptr) continue;
    const bool is_watched = std::exchange(is_last, false) || call->stream != 0;
    if (is_watched && !history.is_complete[index] && !was_refused(history.tape(), index))
      return true;
  }
  return false;
}

std::optional<Failure> failure_of(const History& history, const std::vector<Wait>& waits) {
  Failure failure{history.rank(), &history};
  if (history.exception) {
    failure.time_us = history.at(*history.exception).time_us;
    failure.exception = history.at(*history.exception).as<Exception>();
    if (failure.exception->is_communication || failure.exception->is_interrupt) return std::nullopt;
  } else {
    const bool has_vanished =
        history.signal == 0 && !history.exit_status && history.tape().loss.empty();
    const bool is_watchdog =
        history.signal == SIGABRT && (is_waiting(history, waits) || has_unfinished_call(history));
    if (!history.end_us || is_watchdog || !(has_vanished || is_crash(history.signal)))
      return std::nullopt;
    failure.time_us = *history.end_us;
  }
  if (history.stop != nullptr && failure.time_us >= history.stop_us) return std::nullopt;
  return failure;
}

// Launchers and schedulers send SIGTERM to all ranks at once. One that came well before any other,
// and that peers noticed as a lost connection, was meant for this rank alone.
std::optional<Failure> lone_termination(const Evidence& evidence) {
  constexpr std::uint64_t kLeadUs = 50'000;
  const History* first = nullptr;
  for (const History& history : evidence.histories) {
    if (history.stop != nullptr ||
        history.tape().process.host != evidence.histories.front().tape().process.host)
      return std::nullopt;
    if (history.end_us && (first == nullptr || history.end_us < first->end_us)) first = &history;
  }
  if (first == nullptr || first->signal != SIGTERM || first->exception ||
      std::ssize(evidence.histories) != evidence.job.world_size) {
    return std::nullopt;
  }
  const std::uint64_t time_us = first->end_us.value_or(0);
  bool was_noticed = false;
  for (const History& history : evidence.histories) {
    if (&history != first && history.signal == SIGTERM && history.end_us < time_us + kLeadUs)
      return std::nullopt;
    const Event* raised = history.exception ? &history.at(*history.exception) : nullptr;
    if (raised != nullptr &&
        (raised->time_us < time_us || !raised->as<Exception>()->is_communication))
      return std::nullopt;
    was_noticed |= raised != nullptr;
  }
  return was_noticed ? std::optional(Failure{first->rank(), first, time_us}) : std::nullopt;
}

// From the moment that a waiting rank gives up, or a launcher starts to end ranks, all may fail.
std::uint64_t collapse_us(const Evidence& evidence, const std::vector<Wait>& waits) {
  std::uint64_t first = kNever;
  for (const Wait& wait : waits) first = std::min(first, wait.gave_up_us().value_or(kNever));
  for (const History& history : evidence.histories) {
    if (history.signal == SIGTERM) first = std::min(first, history.end_us.value_or(kNever));
    const Event* raised = history.exception ? &history.at(*history.exception) : nullptr;
    if (raised != nullptr && raised->as<Exception>()->is_communication)
      first = std::min(first, raised->time_us);
  }
  return first;
}

bool is_alike(const Catalog& catalog, const Failure& one, const Failure& other) {
  if (one.exception == nullptr || other.exception == nullptr) {
    return one.exception == other.exception && one.history->signal == other.history->signal;
  }
  return one.exception->type == other.exception->type &&
         user_path(catalog, one.exception->stack) == user_path(catalog, other.exception->stack);
}

void report_death(const Evidence& evidence, const Faction<Failure>& dead, Candidate& candidate) {
  Finding& finding = candidate.finding;
  const int signal = dead.first().history->signal;
  finding.code = "rank-killed";
  finding.message =
      signal == 0
          ? fmt::format("{} {} killed", name_ranks(dead.ranks), agree(dead.ranks, "was", "were"))
          : fmt::format("{} {} {}", name_ranks(dead.ranks),
                        is_crash(signal) ? "crashed with" : "was ended by", signal_name(signal));
  bool has_stack = false;
  for (const Failure& failure : dead.items) {
    const History& history = *failure.history;
    const Sighting* seen =
        history.sightings.empty() ? nullptr : history.sightings.back()->as<Sighting>();
    if (seen == nullptr || seen->activity != Activity::crashing)
      seen = history.sighting_at(failure.time_us - 1);
    if (seen != nullptr && seen->stack) {
      const bool is_exact = seen->activity == Activity::crashing;
      has_stack |= is_exact;
      add_site(finding, evidence, history, failure.rank, seen->stack,
               is_exact ? "crashed here" : "last seen here", true);
    }
    if (!has_stack) add_last_call(finding, evidence, history, true);
  }
  if (signal == SIGTERM) {
    finding.help = {{"look for what sent it: a pre-emption, a memory watchdog, or a person"}};
  } else if (signal == 0) {
    finding.notes.emplace_back(
        "it ended with no exit and no signal that ranktape could see, as "
        "a process does on SIGKILL");
    finding.help = {
        {"look for the out-of-memory killer in dmesg, or a limit in the scheduler's log"}};
  } else {
    finding.help = {{has_stack
                         ? "the fault is in native code under this line; the core dump shows where"
                         : "run with PYTHONFAULTHANDLER=1, or open the core dump, to see where"}};
  }
}

void report_failure(const Evidence& evidence, const std::vector<Wait>& waits,
                    const Faction<Failure>& failed, Diagnosis& diagnosis) {
  Candidate& candidate = diagnosis.add("");
  Finding& finding = candidate.finding;
  finding.culprits = failed.ranks;
  finding.is_settled = false;  // let the job print its traceback, and other ranks fail alike
  std::vector<const History*> raisers;
  for (const Failure& failure : failed.items) {
    candidate.begins_at(*failure.history,
                        failure.history->exception.value_or(failure.history->size()));
    raisers.push_back(failure.history);
  }
  std::sort(raisers.begin(), raisers.end(),
            [](auto* one, auto* other) { return one->id < other->id; });
  if (failed.first().exception != nullptr) {
    report_exception(evidence, raisers, finding);
  } else {
    report_death(evidence, failed, candidate);
  }
  const auto wait = std::find_if(waits.begin(), waits.end(),
                                 [&](const Wait& each) { return each.lacks(*raisers.front()); });
  if (wait != waits.end()) add_waiters(evidence, *wait, candidate);
}

// A rank that failed before the first one had gone, and that waited for nothing, cannot have
// learned of that failure from its launcher or from a call, unless the first made calls while it
// cleaned up.
bool is_independent(const Failure& later, const Faction<Failure>& first,
                    const std::vector<Wait>& waits) {
  const auto is_unnoticed = [&](const Failure& failure) {
    const History& history = *failure.history;
    return later.time_us < history.end_us.value_or(kNever) &&
           (history.spans.empty() ||
            (history.spans.back().unwinding == nullptr &&
             history.spans.back().begin < history.exception.value_or(kNever)));
  };
  return !is_waiting(*later.history, waits) &&
         std::all_of(first.items.begin(), first.items.end(), is_unnoticed);
}

}  // namespace

bool find_failure(const Evidence& evidence, const std::vector<Wait>& waits, Diagnosis& diagnosis) {
  const std::uint64_t collapse = collapse_us(evidence, waits);
  const std::string& host = evidence.histories.front().tape().process.host;
  const bool has_one_clock =
      std::all_of(evidence.histories.begin(), evidence.histories.end(),
                  [&](const History& each) { return each.tape().process.host == host; });
  std::vector<Failure> failures;
  for (const History& history : evidence.histories) {
    const std::optional<Failure> failure = failure_of(history, waits);
    if (!failure) continue;
    const bool is_exact = has_one_clock && (failure->exception != nullptr || history.signal != 0);
    if (failure->time_us - std::min(failure->time_us, is_exact ? 0 : kSlackUs) <= collapse) {
      failures.push_back(*failure);
    }
  }
  if (const auto terminated = lone_termination(evidence);
      terminated && terminated->time_us <= collapse) {
    failures.push_back(*terminated);
  }
  if (failures.empty()) return false;
  std::stable_sort(failures.begin(), failures.end(), [](const Failure& one, const Failure& other) {
    return one.time_us < other.time_us;
  });
  const auto factions = factions_of(failures, [&](const Failure& one, const Failure& other) {
    return is_alike(evidence.catalog, one, other);
  });
  const Faction<Failure>& first = factions.front();
  // When all are killed together, none is to blame.
  if (first.first().exception == nullptr && first.first().history->signal == 0 &&
      first.items.size() == evidence.histories.size()) {
    return false;
  }

  const std::size_t root = diagnosis.candidates.size();
  report_failure(evidence, waits, first, diagnosis);
  bool has_noted = false;
  for (auto faction = factions.begin() + 1; faction != factions.end(); ++faction) {
    const Exception* later = faction->first().exception;
    if (std::all_of(faction->items.begin(), faction->items.end(),
                    [&](const Failure& each) { return is_independent(each, first, waits); })) {
      report_failure(evidence, waits, *faction, diagnosis);
    } else if (later == nullptr) {
      diagnosis.candidates[root].finding.notes.push_back(fmt::format(
          "{} {} also lost to a kill or a crash, which may have been the job's clean-up",
          name_ranks(faction->ranks), agree(faction->ranks, "was", "were")));
    } else if (!std::exchange(has_noted, true)) {
      diagnosis.candidates[root].finding.notes.push_back(fmt::format(
          "later, {} raised {}: {}", name_ranks(faction->ranks),
          evidence.catalog[later->type].value, first_line(evidence.catalog[later->message].value)));
    }
  }
  return true;
}

}  // namespace ranktape
