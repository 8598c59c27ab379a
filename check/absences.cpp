// Ranks that others wait for. Only those that do not themselves wait are blamed.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "check/detectors.hpp"
#include "check/failures.hpp"
#include "check/forks.hpp"
#include "check/hangs.hpp"
#include "check/parting.hpp"
#include "check/sites.hpp"
#include "check/slips.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

bool has_left(const History& history) {
  return history.exit_status && !history.exception && !history.ended_after_stop();
}

class AbsenceAnalysis {
 public:
  AbsenceAnalysis(const Evidence& evidence, const Hangs& hangs, Diagnosis& diagnosis)
      : evidence_(evidence), hangs_(hangs), diagnosis_(diagnosis) {}

  void run() {
    bool is_explained = false;
    for (const Wait& wait : hangs_.waits) is_explained |= !wait.is_past && report_unmatched(wait);
    is_explained |= find_stalled_ranks(evidence_, hangs_, false, diagnosis_);
    // A rank with only a receive posted may well be running, but any other rank is a likelier root.
    if (!is_explained && !find_stalled_ranks(evidence_, hangs_, true, diagnosis_)) {
      find_mutual_waits(evidence_, hangs_, diagnosis_);
    }
    for (const Wait& wait : hangs_.waits) {
      const bool lacks_a_tape = std::any_of(
          wait.missing.begin(), wait.missing.end(),
          [](const Wait::Missing& each) { return each.rank >= 0 && !each.is_fully_recorded(); });
      // That loss is reported already.
      if (reported_.contains(&wait) || lacks_a_tape || wait.is_past) continue;
      const Ranks missing = wait.missing_ranks();
      diagnosis_.unknowns.push_back(
          fmt::format("{} on {} ({}) had no answer yet from {}",
                      wait.is_for_any ? "a wait" : wait.waiters.front().name,
                      name_ranks(ranks_of(wait.waiters)), wait.place,
                      missing.empty() || wait.is_for_any ? "any rank" : name_ranks(missing)));
    }
  }

 private:
  // Some ranks exited without making the call.
  bool report_unmatched(const Wait& wait) {
    Ranks gone;
    Ranks failed;
    for (const Wait::Missing& missing : wait.missing) {
      if (!missing.is_fully_recorded() || !has_left(*missing.history)) continue;
      if (missing.is_held && !evidence_.standstill.deadlocks.empty()) continue;
      // One that gave up waiting for a third rank is an echo of that.
      const Wait* own = hangs_.own_wait(missing.history);
      if (own != nullptr && own->gave_up_us()) continue;
      (missing.history->exit_status == 0 ? gone : failed).push_back(missing.rank);
    }
    // Those that left after the waiters had timed out were slow, and did not skip the call.
    const std::uint64_t gave_up = wait.gave_up_us().value_or(~std::uint64_t{0});
    const auto left_late = [&](std::int32_t rank) {
      return evidence_.history_of(rank)->end_us.value_or(0) - kNoteworthyUs > gave_up;
    };
    std::erase_if(gone, left_late);
    std::erase_if(failed, left_late);
    // A key is lost only when all that could set it have gone, and time has shown no stranger to.
    if (wait.is_for_any &&
        (gone.size() < wait.missing.size() || !(wait.gave_up_us() || hangs_.hung_us(wait))))
      gone.clear();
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
      finding.help = {
          {"see why it exited, in its own output; if a rank may leave early, let all "
           "ranks decide that together"}};
      return true;
    }

    // The minority is to blame, whether it made an extra call or left one out.
    const std::size_t unheard = wait.missing_ranks().size() - absent.size();
    if (waiters.size() + unheard < absent.size()) finding.culprits = waiters;
    if (absent.size() + unheard < waiters.size()) finding.culprits = absent;
    if (absent.size() == 1 && is_missed_by_most(*evidence_.history_of(absent.front())))
      finding.culprits = absent;
    finding.message = wait.is_for_any
                          ? fmt::format("{} waited for a key that {} never set",
                                        name_ranks(waiters), name_ranks(absent))
                          : fmt::format("{} entered {}, but {} finished without it",
                                        name_ranks(waiters), call.name, name_ranks(absent));
    const auto& made = evidence_.history_of(absent.front())->spans;
    const Ref<Stack> rival = made.empty() ? Ref<Stack>{} : made.back().stack;
    for (const CallView& waiter : wait.waiters) {
      candidate.begins_at(*waiter.history, waiter.index);
      add_site_apart(finding, evidence_, waiter, rival, describe(evidence_.catalog, waiter),
                     finding.culprits != absent);
    }
    add_last_calls(absent, finding);
    finding.help = {{advice_for(wait)}};
    if (const auto position = Evidence::position_of(call)) {
      explain_parting(evidence_, *call.group, *position, waiters, absent, candidate);
    } else {
      explain_by_slip(evidence_, party_of(call),
                      {.process = evidence_.history_of(absent.front())->id}, finding);
    }
    // A receive that was posted in case does no harm, as long as nobody waits for it.
    const History& receiver = *call.history;
    const bool is_harmless = receiver.is_over ? receiver.exit_status == 0 && !wait.gave_up_us()
                                              : !evidence_.machine.is_blocked(receiver.id);
    if (call.signature.function == Function::recv && is_harmless)
      finding.severity = Severity::warning;
    return finding.severity == Severity::error;
  }

  // In any of its groups or by both neighbours, whichever wait the report comes to show. A member
  // that is held up by the same rank elsewhere misses it too.
  bool is_missed_by_most(const History& absent) const {
    std::vector<const Wait*> waits;
    std::set<std::int32_t> waiting;
    std::set<std::int32_t> neighbours;
    for (const Wait& wait : hangs_.waits) {
      if (wait.is_past || wait.is_for_any || !wait.lacks(absent)) continue;
      waits.push_back(&wait);
      for (const CallView& call : wait.waiters) waiting.insert(call.rank);
      if (wait.is_message) neighbours.insert(wait.waiters.front().rank);
    }
    return neighbours.size() > 1 || std::any_of(waits.begin(), waits.end(), [&](const Wait* wait) {
             const std::size_t held = std::count_if(
                 wait->missing.begin(), wait->missing.end(),
                 [&](const Wait::Missing& each) { return waiting.contains(each.rank); });
             return wait->missing.size() - held < ranks_of(wait->waiters).size() + held;
           });
  }

  static std::string advice_for(const Wait& wait) {
    if (wait.is_for_any) return "make one rank set the key, under the same name, on every path";
    if (wait.is_message) return "give every send a receive, and every receive a send";
    return "make every rank of the group take part in this call, or none; look for a branch on the "
           "rank, or a loop whose length differs";
  }

  void add_last_calls(const Ranks& ranks, Finding& finding) const {
    const bool is_blamed = finding.culprits == ranks;
    for (const std::int32_t rank : ranks) {
      const History& history = *evidence_.history_of(rank);
      const Ref<Stack> exit =
          history.exit_call ? history.at(*history.exit_call).as<ExitCalled>()->stack : Ref<Stack>{};
      // `sys.exit(main())` says nothing.
      const Frame& frame = user_frame(evidence_.catalog, exit);
      if (frame.is_user && frame.source.find("main(") == std::string::npos) {
        add_site(finding, evidence_, history, rank, exit, "exits here", is_blamed);
      }
      add_last_call(finding, evidence_, history, is_blamed);
    }
  }

  const Evidence& evidence_;
  const Hangs& hangs_;
  Diagnosis& diagnosis_;
  std::set<const Wait*> reported_;
};

}  // namespace

void find_absent_ranks(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::vector<Wait> waits = collect_waits(evidence);
  const Hangs hangs(evidence, waits);
  diagnosis.is_at_rest =
      std::all_of(evidence.histories.begin(), evidence.histories.end(),
                  [&](const History& each) { return each.is_over || hangs.own_wait(&each); });
  if (find_failure(evidence, waits, diagnosis)) {
    find_stalled_ranks(evidence, hangs, false, diagnosis);
  } else {
    AbsenceAnalysis(evidence, hangs, diagnosis).run();
  }
}

}  // namespace ranktape
