// Deadlocks that this run's machine would not have, but another legal one would.
//
// While kernels get their slots in order, what can finish does not depend on the order of steps,
// and a further wait never helps. So one pass under the strictest rules finds every such deadlock.
// Further passes only find the fewest rules that it needs.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "check/deadlocks.hpp"
#include "check/detectors.hpp"
#include "sim/cheapest_scheduler.hpp"
#include "sim/partial_playback.hpp"

namespace ranktape {
namespace {

struct Tier {
  Rules rules;
  bool fails_on_clusters = false;  // else it is merely not promised
  bool can_explain_hang = false;   // the tapes show whether these waits took place
};

constexpr std::array kTiers{
    Tier{{}, true, true},
    Tier{{.free_blocks = true}, true, true},
    Tier{{.collectives_keep_order = true}, true, true},
    Tier{{.collectives_keep_order = true, .free_blocks = true}, true, true},
    Tier{{.implicit_launch_order = true, .free_blocks = true}, false, true},
    Tier{{.collective_connect_blocks = true}},
    Tier{{.queue_depth = 1}},
    Tier{strictest_rules()},
};

// Its rank has given up on it, or the user's limit has passed.
bool has_hung(const Evidence& evidence, const History& history, EventIndex call) {
  const auto& limit = evidence.options.hang_limit;
  return history.gave_up_after(call) ||
         (history.stop != nullptr && history.stop->reason == StopReason::hang) ||
         (limit && history.at(call).time_us + limit->patience_us <= limit->now_us);
}

bool has_hung_call(const Evidence& evidence) {
  for (const History& history : evidence.histories) {
    for (EventIndex index = 0; index < history.size(); ++index) {
      const auto* call = history.at(index).as<Call>();
      if (call == nullptr || call->stream == 0 || history.is_complete[index]) continue;
      if (has_hung(evidence, history, index)) return true;
      break;
    }
  }
  return false;
}

// Nothing else holds the job up, and each wait on the cycle is one that it is still in.
bool explains_hang(const Evidence& evidence, const Standstill& standstill, const Deadlock& cycle) {
  const auto has_returned = [&](Origin origin) {
    const Tape& tape = evidence.histories[origin.process].tape();
    if (tape.events[origin.event].as<Free>() == nullptr) return false;
    const std::optional<std::uint64_t> gave_up =
        evidence.histories[origin.process].gave_up_after(origin.event);
    for (EventIndex index = origin.event + 1; index < tape.events.size(); ++index) {
      const Event& event = tape.events[index];
      if (gave_up && event.time_us >= *gave_up) break;
      if (event.thread == tape.events[origin.event].thread && event.as<Return>()) return true;
    }
    return false;
  };
  return standstill.mismatches.empty() &&
         std::all_of(standstill.absences.begin(), standstill.absences.end(),
                     [](const Absence& absence) { return absence.free_parties.empty(); }) &&
         std::none_of(cycle.events.begin(), cycle.events.end(), has_returned) &&
         std::any_of(cycle.links.begin(), cycle.links.end(), [&](const Link& link) {
           return has_hung(evidence, evidence.histories[link.waiter.process],
                           link.waiter.call.event);
         });
}

// Pipelines leave messages in flight across collectives all the time, and GPUs cope.
bool overlaps_messages(const Deadlock& cycle) {
  return cycle.needs(OpenWait::kernel_order) &&
         std::any_of(cycle.links.begin(), cycle.links.end(),
                     [](const Link& link) { return link.meeting.kind == MeetingKind::message; });
}

Standstill standstill_under(const Job& job, const Rules& rules) {
  Machine machine(rules);
  CheapestScheduler cheapest;
  play(job, machine, cheapest);
  return machine.standstill();
}

// A cycle stays whatever follows, and all that follows piles up behind it. So this looks for one
// in the 1st, 2nd, 4th and so on of the turns in which nothing runs, and stops there.
bool deadlocks_under(const Job& job, const Rules& rules) {
  struct : CheapestScheduler {
    void on_step(const Job& /*job*/, const Machine& /*machine*/, const Step& /*step*/) override {
      has_run = true;
    }
    bool has_run = false;
  } scheduler;
  Machine machine(rules);
  std::uint64_t idle_turns = 0;
  play_until(job, machine, scheduler, [&] {
    return !std::exchange(scheduler.has_run, false) && std::has_single_bit(++idle_turns) &&
           !machine.standstill().deadlocks.empty();
  });
  return !machine.standstill().deadlocks.empty();
}

template <class Kind>
bool has_event(const Job& job) {
  return std::ranges::any_of(job.workers, [](const Worker& worker) {
    return std::ranges::any_of(worker.tape->events,
                               [](const Event& event) { return event.as<Kind>() != nullptr; });
  });
}

// Returns whether it reported any.
bool report_tier(const Evidence& evidence, const Tier& tier, bool wants_escaped,
                 Diagnosis& diagnosis) {
  const Standstill standstill = standstill_under(evidence.job, tier.rules);
  bool has_reported = false;
  for (const Deadlock& cycle : standstill.deadlocks) {
    if (!can_follow(evidence, cycle)) continue;
    if (!was_escaped(evidence, cycle)) {
      if (!tier.can_explain_hang || !explains_hang(evidence, standstill, cycle)) continue;
      report_cycle(evidence, cycle, diagnosis);
      has_reported = true;
    } else if (wants_escaped && !(tier.fails_on_clusters && overlaps_messages(cycle))) {
      Finding& finding = report_cycle(evidence, cycle, diagnosis);
      finding.schedule = to_string(Schedule{.rules = tier.rules});
      has_reported = true;
      if (tier.fails_on_clusters || evidence.options.is_strict) continue;
      finding.severity = Severity::warning;
      finding.culprits.clear();
      finding.notes.emplace_back("GPUs rarely wait so; --strict makes this an error");
    }
  }
  return has_reported;
}

}  // namespace

bool shows_streams(const Job& job) { return has_event<StreamCreate>(job); }

void find_deadlocks_under_stricter_rules(const Evidence& evidence, Diagnosis& diagnosis) {
  if (evidence.options.schedule || !evidence.standstill.deadlocks.empty() ||
      !shows_streams(evidence.job)) {
    return;
  }
  const bool has_hang = has_hung_call(evidence);
  const bool has_error =
      std::any_of(diagnosis.candidates.begin(), diagnosis.candidates.end(),
                  [](const Candidate& each) { return each.finding.severity == Severity::error; });
  // Where every call was made and yet the job hung, a cycle that it escaped before is the suspect.
  const bool wants_escaped = evidence.options.looks_for_escapes &&
                             (!has_error || (has_hang && evidence.standstill.empty()));
  if (!wants_escaped && !has_hang) return;
  if (!deadlocks_under(evidence.job, strictest_rules())) return;
  const bool frees = has_event<Free>(evidence.job);
  std::optional<Rules> previous;
  for (const Tier& tier : kTiers) {
    // With nothing to free, a tier that only adds that wait repeats the one before it.
    Rules effective = tier.rules;
    effective.free_blocks &= frees;
    if (std::exchange(previous, effective) == effective) continue;
    if (tier.rules == evidence.schedule.rules) continue;
    if (report_tier(evidence, tier, wants_escaped, diagnosis)) return;
  }
}

}  // namespace ranktape
