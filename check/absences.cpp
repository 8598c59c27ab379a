// Ranks that others wait for. Only those that do not themselves wait are blamed.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/deadlock_report.hpp"
#include "check/detectors.hpp"
#include "check/failures.hpp"
#include "check/parting.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

constexpr std::uint64_t kSecondUs = 1'000'000;
// Someone who interrupts a job after a wait this long probably wants to know about it.
constexpr std::uint64_t kNoteworthyUs = 5 * kSecondUs;

bool has_left(const History& history) {
  return history.exit_status && !history.exception && !history.ended_after_stop();
}

class AbsenceAnalysis {
 public:
  AbsenceAnalysis(const Evidence& evidence, const std::vector<Wait>& waits, Diagnosis& diagnosis)
      : evidence_(evidence), waits_(waits), diagnosis_(diagnosis) {
    for (const Wait& wait : waits_) {
      for (const CallView& call : wait.waiters) {
        const Wait*& own = own_waits_[call.history];
        if (own == nullptr || own->is_message) own = &wait;
      }
    }
    for (const Wait& wait : waits_) {
      if (const auto time = hang_us(wait)) mark_hung(wait, *time);
    }
  }

  void run() {
    bool is_explained = false;
    for (const Wait& wait : waits_) is_explained |= report_unmatched(wait);
    // A rank with only a receive posted may well be running, but any other rank is a likelier root.
    if (!is_explained && !report_stall(false) && !report_stall(true)) report_mutual_wait();
    for (const Wait& wait : waits_) {
      const bool lacks_a_tape = std::any_of(
          wait.missing.begin(), wait.missing.end(),
          [](const Wait::Missing& each) { return each.rank >= 0 && !is_fully_recorded(each); });
      if (reported_.contains(&wait) || lacks_a_tape) continue;  // that loss is reported already
      const Ranks missing = wait.missing_ranks();
      diagnosis_.unknowns.push_back(
          fmt::format("{} on {} ({}) had no answer yet from {}", wait.waiters.front().name,
                      name_ranks(ranks_of(wait.waiters)), wait.place,
                      missing.empty() ? "any rank" : name_ranks(missing)));
    }
  }

 private:
  static bool is_fully_recorded(const Wait::Missing& missing) {
    return missing.history != nullptr && missing.history->tape().loss.empty();
  }

  // Some ranks exited without making the call.
  bool report_unmatched(const Wait& wait) {
    Ranks gone;
    Ranks failed;
    for (const Wait::Missing& missing : wait.missing) {
      if (!is_fully_recorded(missing) || !has_left(*missing.history)) continue;
      if (missing.is_held && !evidence_.standstill.deadlocks.empty()) continue;
      // One that gave up waiting for a third rank is an echo of that.
      const auto own = own_waits_.find(missing.history);
      if (own != own_waits_.end() && own->second->gave_up_us()) continue;
      (missing.history->exit_status == 0 ? gone : failed).push_back(missing.rank);
    }
    // Those that left after the waiters had timed out were slow, and did not skip the call.
    const std::uint64_t gave_up = wait.gave_up_us().value_or(~std::uint64_t{0});
    const auto left_late = [&](std::int32_t rank) {
      return evidence_.history_of(rank)->end_us.value_or(0) - kNoteworthyUs > gave_up;
    };
    std::erase_if(gone, left_late);
    std::erase_if(failed, left_late);
    if (gone.empty() && failed.empty()) return false;
    reported_.insert(&wait);

    Candidate& candidate = diagnosis_.add(failed.empty() ? "unmatched-call" : "rank-exited");
    Finding& finding = candidate.finding;
    const Ranks waiters = ranks_of(wait.waiters);
    const Ranks absent = sorted(failed.empty() ? gone : failed);
    const CallView& call = wait.waiters.front();
    finding.context = wait.place;
    finding.is_settled = absent.size() == wait.missing_ranks().size() && failed.empty();
    for (const std::int32_t rank : absent) {
      const History& history = *evidence_.history_of(rank);
      candidate.begins_at(history, history.size());
    }
    if (!failed.empty()) {
      finding.culprits = absent;
      finding.message =
          fmt::format("{} exited with status {} while others needed {}", name_ranks(absent),
                      evidence_.history_of(absent.front())->exit_status.value_or(0),
                      agree(absent, "it", "them"));
      add_last_calls(absent, finding);
      add_waiters(evidence_, wait, candidate);
      return true;
    }

    // The minority is to blame, whether it made an extra call or left one out.
    const std::size_t unheard = wait.missing_ranks().size() - absent.size();
    if (waiters.size() + unheard < absent.size()) finding.culprits = waiters;
    if (absent.size() + unheard < waiters.size()) finding.culprits = absent;
    finding.message = fmt::format("{} entered {}, but {} finished without it", name_ranks(waiters),
                                  call.name, name_ranks(absent));
    for (const CallView& waiter : wait.waiters) {
      candidate.begins_at(*waiter.history, waiter.index);
      add_site(finding, evidence_, waiter, describe(evidence_.catalog, waiter),
               finding.culprits != absent);
    }
    add_last_calls(absent, finding);
    finding.help = {
        {wait.is_message
             ? "give every send a receive, and every receive a send"
             : "make every rank of the group take part in this call, or none; look for a "
               "branch on the rank, or a loop whose length differs"}};
    explain_parting_at(call, waiters, absent, finding);
    // A receive that was posted in case does no harm, as long as nobody waits for it.
    const History& receiver = *call.history;
    const bool is_harmless = receiver.is_over ? receiver.exit_status == 0 && !wait.gave_up_us()
                                              : !evidence_.machine.is_blocked(receiver.id);
    if (call.signature.function == Function::recv && is_harmless)
      finding.severity = Severity::warning;
    return finding.severity == Severity::error;
  }

  void explain_parting_at(const CallView& call, const Ranks& waiters, const Ranks& absent,
                          Finding& finding) const {
    if (const auto position = evidence_.position_of(call)) {
      explain_parting(evidence_, *call.group, *position, waiters, absent, finding);
    }
  }

  void add_last_calls(const Ranks& ranks, Finding& finding) const {
    for (const std::int32_t rank : ranks) {
      const History& history = *evidence_.history_of(rank);
      if (history.spans.empty()) continue;
      const CallView last = evidence_.view(history, history.spans.back());
      add_site(finding, evidence_, last, "last call: " + last.name, finding.culprits == ranks);
    }
  }

  // A waiter also gives up when it loses a peer, and then a rank that is late is not the reason.
  static bool had_all_its_peers(const Wait& wait, std::uint64_t at_us) {
    const auto was_alive = [&](const History& history) {
      return history.end_us.value_or(at_us) >= at_us;
    };
    return std::all_of(wait.waiters.begin(), wait.waiters.end(),
                       [&](const CallView& call) { return was_alive(*call.history); }) &&
           std::all_of(wait.missing.begin(), wait.missing.end(), [&](const Wait::Missing& each) {
             return is_fully_recorded(each) && was_alive(*each.history);
           });
  }

  // When the wait became a hang: a waiter timed out, or the user's limit passed. A rank that is
  // merely slow never gets that far.
  std::optional<std::uint64_t> hang_us(const Wait& wait) const {
    const std::uint64_t since = wait.since_us();
    const History& waiter = *wait.waiters.front().history;
    const std::optional<std::uint64_t> gave_up = wait.gave_up_us();
    if (gave_up && had_all_its_peers(wait, *gave_up)) return gave_up;
    if (waiter.stop != nullptr && waiter.stop->reason == StopReason::hang) return waiter.stop_us;
    const auto& limit = evidence_.options.hang_limit;
    if (limit && since + limit->patience_us <= limit->now_us) return limit->now_us;
    return std::nullopt;
  }

  // Whatever a hung wait's missing ranks are waiting for is part of that hang.
  void mark_hung(const Wait& first, std::uint64_t time_us) {
    for (std::vector<const Wait*> work{&first}; !work.empty();) {
      const Wait* wait = work.back();
      work.pop_back();
      const auto [known, is_new] = hung_us_.try_emplace(wait, time_us);
      if (!is_new && known->second <= time_us) continue;
      known->second = time_us;
      for (const Wait::Missing& missing : wait->missing) {
        const auto own = own_waits_.find(missing.history);
        if (own != own_waits_.end()) work.push_back(own->second);
      }
    }
  }

  bool is_stalled(const Wait::Missing& missing, std::uint64_t at_us, bool may_await_message) const {
    if (!is_fully_recorded(missing) || missing.is_held) return false;
    // A tape that was copied too early looks the same, unless it shows an end or is being followed.
    const History& history = *missing.history;
    const bool is_current =
        history.is_over || history.stop != nullptr || evidence_.options.hang_limit;
    if (!is_current || history.end_us.value_or(at_us) < at_us) return false;
    const auto own = own_waits_.find(missing.history);
    return own == own_waits_.end() || (may_await_message && own->second->is_message);
  }

  bool report_stall(bool may_await_message) {
    const Wait* longest = nullptr;
    std::uint64_t until_us = 0;
    bool is_hang = false;
    Ranks stalled;
    for (const Wait& wait : waits_) {
      const History& waiter = *wait.waiters.front().history;
      const bool hung = hung_us_.contains(&wait);
      const std::uint64_t until = hung ? hung_us_.at(&wait) : waiter.stop_us;
      if (until < wait.since_us() + (hung ? kSecondUs / 2 : kNoteworthyUs)) continue;
      for (const Wait::Missing& missing : wait.missing) {
        if (!is_stalled(missing, until, may_await_message)) continue;
        stalled.push_back(missing.rank);
        is_hang |= hung;
        if (longest != nullptr && longest->since_us() <= wait.since_us()) continue;
        longest = &wait;
        until_us = until;
      }
    }
    if (longest == nullptr) return false;

    stalled = sorted(std::move(stalled));
    Candidate& candidate = diagnosis_.add("rank-stalled");
    Finding& finding = candidate.finding;
    finding.message = fmt::format("{} had not reached {} after {} s", name_ranks(stalled),
                                  longest->waiters.front().name,
                                  (until_us - longest->since_us() + kSecondUs / 2) / kSecondUs);
    finding.context = longest->place;
    if (is_hang) finding.culprits = stalled;
    for (const std::int32_t rank : stalled) {
      const History& history = *evidence_.history_of(rank);
      candidate.begins_at(history, history.size());
    }
    add_last_calls(stalled, finding);
    add_waiters(evidence_, *longest, candidate);
    finding.notes.push_back(fmt::format("{} {} alive, and in no call that waits for another rank",
                                        name_ranks(stalled), agree(stalled, "was", "were")));
    if (!is_hang) {
      finding.severity = Severity::warning;
      finding.notes.emplace_back("the job was interrupted, so this may have been only slow");
    }
    finding.help = {
        {"see what comes after the last call: data loading, a file, a lock; if it is "
         "only slow, raise the timeout"}};
    return true;
  }

  // Waits inside gloo's or PyTorch's C++ are on no tape, so the machine cannot close their cycles.
  void report_mutual_wait() {
    const auto hung = std::find_if(waits_.begin(), waits_.end(),
                                   [&](const Wait& wait) { return hung_us_.contains(&wait); });
    if (hung == waits_.end() || !evidence_.standstill.deadlocks.empty()) return;
    std::vector<CycleStep> steps;
    std::map<const History*, std::size_t> visited;
    const History* history = hung->waiters.front().history;
    while (visited.emplace(history, steps.size()).second) {
      const Wait& wait = *own_waits_.at(history);
      const auto next =
          std::find_if(wait.missing.begin(), wait.missing.end(), [&](const Wait::Missing& each) {
            return is_fully_recorded(each) && own_waits_.contains(each.history);
          });
      if (next == wait.missing.end()) return;
      steps.push_back({*std::find_if(wait.waiters.begin(), wait.waiters.end(),
                                     [&](const CallView& call) { return call.history == history; }),
                       wait.place, next->rank});
      history = next->history;
    }
    steps.erase(steps.begin(), steps.begin() + static_cast<std::ptrdiff_t>(visited[history]));
    report_deadlock(evidence_, std::move(steps), diagnosis_);
  }

  const Evidence& evidence_;
  const std::vector<Wait>& waits_;
  Diagnosis& diagnosis_;
  std::map<const History*, const Wait*> own_waits_;  // a collective, if the rank waits in any
  std::map<const Wait*, std::uint64_t> hung_us_;
  std::set<const Wait*> reported_;
};

}  // namespace

void find_absent_ranks(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::vector<Wait> waits = collect_waits(evidence);
  if (!find_failure(evidence, waits, diagnosis)) AbsenceAnalysis(evidence, waits, diagnosis).run();
}

}  // namespace ranktape
