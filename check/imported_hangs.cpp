// Whom the open calls of an imported job wait for. docs/dumps-and-logs.md gives the reasoning.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/deadlock_report.hpp"
#include "check/hangs.hpp"
#include "check/imported.hpp"
#include "check/sites.hpp"
#include "check/standings.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

// File times may be cut to whole seconds, or to two.
constexpr std::uint64_t kFileTimeGrainUs = 2 * kOneSecondUs;
constexpr std::uint64_t kMomentUs = kOneSecondUs / 4;
constexpr const char* kSilenceHelp =
    "read the silent rank's own output for an exception, and its host's dmesg for a kill; if its "
    "file is only mislaid, add it";

bool holds(const Ranks& ranks, std::int32_t rank) {
  return std::binary_search(ranks.begin(), ranks.end(), rank);
}

class HangAnalysis {
 public:
  HangAnalysis(const Evidence& evidence, Diagnosis& diagnosis)
      : evidence_(evidence), diagnosis_(diagnosis), standings_(find_standings(evidence)) {
    for (const History& history : evidence.histories) {
      const Standing& own = standing_of(history);
      if (facts_of(history).has_timed_out) timed_out_.push_back(history.rank());
      if (own.is_outdated) outdated_.push_back(history.rank());
      if (own.lags) lagging_.push_back(history.rank());
      if (is_waiting(history)) waiting_.push_back(history.rank());
    }
    find_roots();
  }

  void run() {
    if (!has_stood_still() ||
        !(report_roots() || report_cycle(false) || report_suspects() || report_lone_silence() ||
          (suspects_.empty() && report_cycle(true)))) {
      tell_unknowns();
    }
  }

 private:
  const Standing& standing_of(const History& history) const { return standings_.ranks[history.id]; }

  bool is_waiting(const History& history) const {
    const Standing& own = standing_of(history);
    return (own.oldest || facts_of(history).has_timed_out) && !own.unseen_end;
  }

  // Roots are missing from a call and wait for nobody. Suspects may be, as far as anything shows.
  void find_roots() {
    std::set<std::int32_t> roots;
    std::set<std::int32_t> suspects;
    for (const OpenCall& call : standings_.calls) {
      const auto consider = [&](std::int32_t rank, bool is_missing) {
        const History* history = evidence_.history_of(rank);
        if (history != nullptr && is_waiting(*history)) return;
        const bool is_sure = is_missing && history != nullptr && is_fully_known(*history);
        (is_sure ? roots : suspects).insert(rank);
      };
      for (const std::int32_t rank : call.absent) consider(rank, true);
      // If it had made such a call, it would be waiting too.
      for (const std::int32_t rank : call.unheard) consider(rank, call.needs_all);
    }
    if (roots.size() + suspects.size() > 1) doubt_newcomers(roots, suspects);
    for (const History& history : evidence_.histories) {
      if (!standing_of(history).unseen_end) continue;
      const bool is_hang = !roots.empty() || (!timed_out_.empty() && !standings_.calls.empty());
      if (is_hang) roots_.push_back(history.rank());
    }
    roots_.insert(roots_.end(), roots.begin(), roots.end());
    roots_ = sorted(std::move(roots_));
    suspects_.assign(suspects.begin(), suspects.end());
  }

  // PyTorch may create a communicator at its first use, which waits for all members and leaves no
  // entry. Where others have since begun to use a group, a rank may be held in its own such group.
  void doubt_newcomers(std::set<std::int32_t>& roots, std::set<std::int32_t>& suspects) const {
    for (const Group& group : evidence_.groups.all()) {
      const std::uint64_t begun_us = first_use_us(group);
      if (begun_us == 0) continue;
      const Ranks members = sorted(group.definition->members);
      std::erase_if(roots, [&](std::int32_t rank) {
        const History& own = *evidence_.history_of(rank);
        const std::uint64_t last_us =
            own.spans.empty() ? 0 : own.at(own.spans.back().begin).time_us;
        if (last_us >= begun_us || holds(members, rank)) return false;
        suspects.insert(rank);
        return true;
      });
    }
  }

  // 0 if that is not shown, and on gloo, whose groups are ready when they are made.
  static std::uint64_t first_use_us(const Group& group) {
    if (number_at(group, 0) != 1) return 0;
    std::uint64_t latest_us = 0;
    for (const Group::Member& member : group.members) {
      if (member.collectives.empty() || member.collectives.front()->is_on_host) continue;
      latest_us =
          std::max(latest_us, member.history->at(member.collectives.front()->begin).time_us);
    }
    return latest_us;
  }

  bool is_fully_known(const History& history) const {
    const Standing& own = standing_of(history);
    if (own.unseen_end) return true;
    return history.tape().loss.empty() && !facts_of(history).may_hide_calls && !own.lags &&
           !own.is_outdated;
  }

  bool have_left(const Ranks& ranks) const {
    return !ranks.empty() && std::all_of(ranks.begin(), ranks.end(), [&](std::int32_t rank) {
      return evidence_.history_of(rank)->is_over;
    });
  }

  // A running job has open calls too. Its dumps give themselves away by being of different
  // moments, or by having been written as the calls were made.
  bool has_stood_still() const {
    if (!timed_out_.empty()) return true;
    if (!facts_of(evidence_.histories.front()).shows_completions) return have_left(roots_);
    return outdated_.empty() && !was_dumped_at_once();
  }

  bool was_dumped_at_once() const {
    bool has_any = false;
    for (const History& history : evidence_.histories) {
      const Standing& own = standing_of(history);
      if (!own.oldest) continue;
      const std::uint64_t made_us = history.at(own.oldest_index).time_us;
      const std::uint64_t written_us = facts_of(history).written_us;
      if (made_us == 0 || written_us + kFileTimeGrainUs < made_us ||
          written_us > made_us + kMomentUs) {
        return false;
      }
      has_any = true;
    }
    return has_any;
  }

  // A collective if there is one, and then the one that began first.
  const OpenCall* first_call_without(const Ranks& ranks) const {
    const auto merit = [](const OpenCall& call) {
      const CallView& waiter = call.waiters.front();
      return std::pair(call.is_message, waiter.history->at(waiter.index).time_us - 1);
    };
    const auto is_among = [&](std::int32_t rank) { return holds(ranks, rank); };
    const OpenCall* best = nullptr;
    for (const OpenCall& call : standings_.calls) {
      const bool lacks = std::any_of(call.absent.begin(), call.absent.end(), is_among) ||
                         std::any_of(call.unheard.begin(), call.unheard.end(), is_among);
      if (lacks && (best == nullptr || merit(call) < merit(*best))) best = &call;
    }
    return best;
  }

  static Ranks missing_from(const OpenCall& call) {
    Ranks ranks = call.absent;
    ranks.insert(ranks.end(), call.unheard.begin(), call.unheard.end());
    return sorted(std::move(ranks));
  }

  static std::string after_timeout(const OpenCall& call) {
    for (const CallView& waiter : call.waiters) {
      const Imported& facts = facts_of(*waiter.history);
      if (facts.has_timed_out && facts.timeout_us >= kOneSecondUs) {
        return fmt::format(" after {} s", facts.timeout_us / kOneSecondUs);
      }
    }
    return "";
  }

  Finding& begin_finding(std::string code, const OpenCall& call) {
    Candidate& candidate = diagnosis_.add(std::move(code));
    Finding& finding = candidate.finding;
    finding.context = call.place;
    for (const CallView& waiter : call.waiters) {
      candidate.begins_at(*waiter.history, waiter.index);
      add_site(finding, evidence_, waiter, "waiting in " + describe(evidence_.catalog, waiter),
               false);
    }
    const Ranks waiters = ranks_of(call.waiters);
    finding.notes.push_back(fmt::format("{} {} left waiting in {}", name_ranks(waiters),
                                        agree(waiters, "was", "were"),
                                        describe(evidence_.catalog, call.waiters.front())));
    Ranks others;
    std::set_difference(waiting_.begin(), waiting_.end(), waiters.begin(), waiters.end(),
                        std::back_inserter(others));
    if (!others.empty()) {
      finding.notes.push_back(fmt::format("{} waited in other calls", name_ranks(others)));
    }
    return finding;
  }

  void add_last_calls(const Ranks& ranks, Finding& finding) const {
    for (const std::int32_t rank : ranks) {
      if (const History* history = evidence_.history_of(rank)) {
        add_last_call(finding, evidence_, *history, holds(finding.culprits, rank));
      }
    }
    std::stable_partition(finding.sites.begin(), finding.sites.end(),
                          [](const Site& site) { return site.is_primary; });
  }

  bool report_roots() {
    if (roots_.empty()) return false;
    const OpenCall* found = first_call_without(roots_);
    const OpenCall& call = found != nullptr ? *found : standings_.calls.front();
    const bool has_unseen_end = std::any_of(roots_.begin(), roots_.end(), [&](std::int32_t rank) {
      return standing_of(*evidence_.history_of(rank)).unseen_end.has_value();
    });
    const bool is_outvoted = roots_.size() < waiting_.size();
    // A receive that was posted in case does no harm.
    if (call.is_message && timed_out_.empty() && !is_outvoted && !call.is_routine) return false;
    const bool is_tie = roots_.size() == waiting_.size();
    if (!has_unseen_end && (have_left(roots_) || !(is_outvoted || (is_tie && call.is_routine)))) {
      report_unmatched(call);
    } else {
      report_stalled(call);
    }
    return true;
  }

  // As many ranks stand without the call as wait in it, so it may be the call that is wrong.
  void report_unmatched(const OpenCall& call) {
    Finding& finding = begin_finding("unmatched-call", call);
    const Ranks waiters = ranks_of(call.waiters);
    finding.message =
        fmt::format("{} entered {}, but {} {}", name_ranks(waiters), call.waiters.front().name,
                    name_ranks(roots_), have_left(roots_) ? "left without it" : "did not");
    if (roots_.size() + suspects_.size() < waiting_.size()) {
      finding.culprits = roots_;
    } else if (waiting_.size() == 1 && roots_.size() > 1 && !call.is_message) {
      finding.culprits = waiters;
      for (Site& site : finding.sites) site.is_primary = true;
    } else {
      finding.notes.emplace_back(
          "the evidence does not show whether the call is one too many or the others were held "
          "up, so no rank is blamed");
    }
    add_last_calls(roots_, finding);
    finding.help = {
        {"make every rank of the group take part in this call, or none; look for a branch on the "
         "rank, or a loop whose length differs"}};
  }

  void report_stalled(const OpenCall& call) {
    Finding& finding = begin_finding("rank-stalled", call);
    finding.culprits = roots_;
    const Ranks missing = missing_from(call);
    finding.message = std::includes(missing.begin(), missing.end(), roots_.begin(), roots_.end())
                          ? fmt::format("{} had not reached {}{}", name_ranks(roots_),
                                        call.waiters.front().name, after_timeout(call))
                          : fmt::format("{} kept the other ranks waiting", name_ranks(roots_));
    Ranks idle;
    Ranks cut_off;
    for (const std::int32_t rank : roots_) {
      const std::optional<CallView>& unseen = standing_of(*evidence_.history_of(rank)).unseen_end;
      (unseen ? cut_off : idle).push_back(rank);
      if (unseen)
        add_site(finding, evidence_, *unseen, "never seen to finish: " + unseen->name, true);
    }
    if (!idle.empty()) {
      finding.notes.push_back(fmt::format("{} {} in no call that waits for another rank",
                                          name_ranks(idle), agree(idle, "was", "were")));
      finding.help.push_back(
          {"see what comes after the last call: a branch on the rank, data, a "
           "file, a lock; if it is only slow, raise the timeout"});
    }
    if (!cut_off.empty()) {
      finding.notes.push_back(fmt::format(
          "{} never saw calls finish that the peers have finished, as happens after a GPU's error",
          name_ranks(cut_off)));
      finding.help.push_back(
          {"look for a CUDA error in that rank's output, and for an Xid in its "
           "host's dmesg"});
    }
    add_last_calls(idle, finding);
    if (timed_out_.empty()) {
      finding.notes.emplace_back(
          "no call is marked as timed out, so this assumes that the job hung");
    }
  }

  // A dump hides only calls that the job is known to make. The watchdog's lines always hide some,
  // but a rank that waited would have timed out.
  static bool hints_at_a_wait(const History& history) {
    return !history.tape().loss.empty() ||
           (facts_of(history).may_hide_calls && is_of_dump(history));
  }

  // A lone suspect is the only rank that could explain the wait.
  bool report_suspects() {
    const OpenCall* call = first_call_without(suspects_);
    if (call == nullptr) return false;
    const History* history = evidence_.history_of(suspects_.front());
    const bool is_named = suspects_.size() == 1 && waiting_.size() > 1 &&
                          (history == nullptr || !hints_at_a_wait(*history));
    const bool are_absent = std::includes(call->absent.begin(), call->absent.end(),
                                          suspects_.begin(), suspects_.end()) &&
                            std::all_of(suspects_.begin(), suspects_.end(), [&](std::int32_t rank) {
                              return evidence_.history_of(rank)->tape().loss.empty();
                            });
    const bool is_hang = !timed_out_.empty() || (are_absent && waiting_.size() >= suspects_.size());
    if (!is_named && !is_hang) return false;

    Finding& finding = begin_finding("rank-silent", *call);
    finding.message = fmt::format("{} showed no sign of reaching {}{}", name_ranks(suspects_),
                                  call->waiters.front().name, after_timeout(*call));
    if (is_named) finding.culprits = suspects_;
    finding.notes.push_back(
        is_named ? fmt::format("every other rank that this call needs was waiting; of rank {} {}",
                               suspects_.front(),
                               history == nullptr ? "there is nothing here" : "no wait is shown")
                 : "the evidence may hide a wait of theirs, so no rank is blamed");
    add_last_calls(suspects_, finding);
    finding.help = {{kSilenceHelp}};
    return true;
  }

  // For timeouts whose lines do not say which collective it was.
  bool report_lone_silence() {
    const std::int32_t size = evidence_.job.world_size;
    if (!standings_.calls.empty() || size < 3 || std::ssize(timed_out_) != size - 1) return false;
    std::int32_t silent = 0;
    while (holds(timed_out_, silent)) ++silent;
    if (evidence_.history_of(silent) != nullptr) return false;
    Finding& finding = diagnosis_.add("rank-silent").finding;
    finding.message = fmt::format("every rank but rank {} timed out", silent);
    finding.culprits = {silent};
    finding.notes = {
        fmt::format("the lines name no collective, and of rank {} they show no wait", silent)};
    finding.help = {{kSilenceHelp}};
    return true;
  }

  const OpenCall* oldest_of(std::int32_t rank) const {
    const History* history = evidence_.history_of(rank);
    if (history == nullptr) return nullptr;
    const std::optional<std::size_t>& oldest = standing_of(*history).oldest;
    return oldest ? &standings_.calls[*oldest] : nullptr;
  }

  // The members that are held in another call: absent ones, and those that have only queued this.
  Ranks held_elsewhere(const OpenCall& call, bool follows_messages) const {
    Ranks ranks;
    for (const std::int32_t rank : missing_from(call)) {
      const OpenCall* own = oldest_of(rank);
      if (own != nullptr && (follows_messages || !own->is_message)) ranks.push_back(rank);
    }
    for (const CallView& waiter : call.waiters) {
      const OpenCall* own = oldest_of(waiter.rank);
      if (own != &call && !own->is_message && !call.is_message) ranks.push_back(waiter.rank);
    }
    std::erase_if(ranks, [&](std::int32_t rank) {
      return standing_of(*evidence_.history_of(rank)).is_order_lost;
    });
    return sorted(std::move(ranks));
  }

  // Each step holds a call, and the rank through which the next one holds it up.
  using Cycle = std::vector<std::pair<const OpenCall*, std::int32_t>>;

  Cycle find_cycle(bool follows_messages) const {
    struct Visit {
      const OpenCall* call;
      Ranks next;
    };
    std::map<const OpenCall*, bool> is_on_path;
    for (const std::int32_t start : waiting_) {
      std::vector<Visit> path;
      const auto enter = [&](const OpenCall* call) {
        if (call == nullptr || !is_on_path.emplace(call, true).second) return false;
        path.push_back({call, held_elsewhere(*call, follows_messages)});
        std::reverse(path.back().next.begin(), path.back().next.end());
        return true;
      };
      for (enter(oldest_of(start)); !path.empty();) {
        Ranks& next = path.back().next;
        if (next.empty()) {
          is_on_path[path.back().call] = false;
          path.pop_back();
          continue;
        }
        const OpenCall* target = oldest_of(next.back());
        if (enter(target)) continue;
        if (!is_on_path[target]) {
          next.pop_back();
          continue;
        }
        Cycle cycle;
        for (const Visit& visit : path) {
          if (visit.call == target || !cycle.empty())
            cycle.emplace_back(visit.call, visit.next.back());
        }
        return cycle;
      }
    }
    return {};
  }

  // The members of both groups that wait in `own`, and have yet to start `other`.
  Ranks putting_first(const OpenCall& own, const OpenCall& other) const {
    Ranks ranks = held_elsewhere(other, false);
    std::erase_if(ranks, [&](std::int32_t rank) { return oldest_of(rank) != &own; });
    return ranks;
  }

  // Only the members of both groups have a vote: the others would wait whichever side is right.
  Ranks outvoted_between(const OpenCall& one, const OpenCall& other) const {
    Ranks fewer = putting_first(one, other);
    Ranks more = putting_first(other, one);
    if (fewer.size() > more.size()) std::swap(fewer, more);
    const Ranks members = sorted(one.waiters.front().group->definition->members);
    const Ranks& others = other.waiters.front().group->definition->members;
    const std::size_t voters = std::count_if(
        others.begin(), others.end(), [&](std::int32_t rank) { return holds(members, rank); });
    return 2 * more.size() > voters ? fewer : Ranks{};
  }

  // Among messages, numbers prove nothing: the stages before a fault finish, and gather in the next
  // collective.
  Ranks outvoted_in(const Cycle& cycle) const {
    if (cycle.size() != 2 || cycle[0].first->is_message || cycle[1].first->is_message) return {};
    return outvoted_between(*cycle[0].first, *cycle[1].first);
  }

  bool report_cycle(bool follows_messages) {
    const Cycle cycle = find_cycle(follows_messages);
    if (cycle.empty()) return false;
    std::vector<CycleStep> steps;
    std::int32_t rank = cycle.back().second;
    for (const auto& [call, awaited] : cycle) {
      const auto own = std::find_if(call->waiters.begin(), call->waiters.end(),
                                    [&](const CallView& each) { return each.rank == rank; });
      steps.push_back({*own, call->place, awaited});
      rank = awaited;
    }
    Finding& finding = report_deadlock(evidence_, std::move(steps), diagnosis_).finding;
    finding.culprits = outvoted_in(cycle);
    if (!finding.culprits.empty()) {
      finding.notes.push_back(
          fmt::format("most members of both groups keep to one order, and {} to the other",
                      name_ranks(finding.culprits)));
    }
    return true;
  }

  void tell_unknowns() {
    std::vector<std::string>& unknowns = diagnosis_.unknowns;
    const auto tell = [&](const Ranks& ranks, std::string_view what) {
      if (!ranks.empty()) unknowns.push_back(fmt::format("{}: {}", name_ranks(ranks), what));
    };
    tell(outdated_,
         "peers have finished calls that are not there yet, so the evidence is of different "
         "moments, or those calls ended in an error");
    std::set<const OpenCall*> told;
    for (const std::int32_t rank : waiting_) {
      const OpenCall* call = oldest_of(rank);
      if (call == nullptr || !told.insert(call).second) continue;
      const Ranks missing = missing_from(*call);
      unknowns.push_back(fmt::format(
          "{} on {} ({}) {}", describe(evidence_.catalog, call->waiters.front()),
          name_ranks(ranks_of(call->waiters)), call->place,
          missing.empty() ? "had not finished, though no rank is known to be missing from it"
                          : "had no answer yet from " + name_ranks(missing)));
    }
    if (was_dumped_at_once()) {
      unknowns.emplace_back("the dumps were written as those calls began, so they show no hang");
    }
    tell(timed_out_, "timed out");
    tell(lagging_, "had not finished calls that their peers had");
    tell(standings_.unanswered, "finished a call for which a peer had made none");
  }

  const Evidence& evidence_;
  Diagnosis& diagnosis_;
  Standings standings_;
  Ranks timed_out_;
  Ranks outdated_;
  Ranks lagging_;
  Ranks waiting_;
  Ranks roots_;
  Ranks suspects_;
};

}  // namespace

void find_imported_hangs(const Evidence& evidence, Diagnosis& diagnosis) {
  // Calls that disagree explain any wait.
  if (diagnosis.candidates.empty()) HangAnalysis(evidence, diagnosis).run();
}

}  // namespace ranktape
