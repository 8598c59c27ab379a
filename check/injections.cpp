#include "check/injections.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/sites.hpp"
#include "check/words.hpp"
#include "traces/injection.hpp"

namespace ranktape {
namespace {

std::optional<Injection> injection_at(const Event& event, InjectionStage stage) {
  const auto* notice = event.as<Notice>();
  return notice != nullptr ? injection_in(*notice, stage) : std::nullopt;
}

struct Hit {
  Injection injection;
  const History* victim = nullptr;
  EventIndex call = 0;
};

std::optional<Hit> find_hit(const Evidence& evidence) {
  for (const History& history : evidence.histories) {
    if (history.notices.empty()) continue;
    std::map<ThreadId, EventIndex> latest_calls;
    for (EventIndex index = 0; index < history.size(); ++index) {
      const Event& event = history.at(index);
      if (event.as<Call>() != nullptr) latest_calls[event.thread] = index;
      const auto injection = injection_at(event, InjectionStage::fired);
      if (injection && latest_calls.contains(event.thread)) {
        return Hit{*injection, &history, latest_calls[event.thread]};
      }
    }
  }
  return std::nullopt;
}

bool was_stopped_for(const Evidence& evidence, StopReason reason) {
  return std::ranges::any_of(evidence.histories, [&](const History& history) {
    return history.ended_after_stop() && history.stop->reason == reason;
  });
}

// A stall that ended, and after which no rank gave up, has no consequences and excuses nothing.
bool was_waited_out(const Evidence& evidence, const Hit& hit) {
  if (!hit.injection.seconds || !hit.victim->is_complete[hit.call]) return false;
  const std::uint64_t hit_us = hit.victim->at(hit.call).time_us;
  return std::ranges::none_of(evidence.histories, [&](const History& history) {
    const EventIndex first = history.index_at(hit_us);
    return history.gave_up_after(first > 0 ? first - 1 : 0).has_value();
  });
}

// The machine plays no aborts, so after the hit the tapes' pairing proves nothing. The virtual GPUs
// know better, and stop a job for a conflict.
bool is_consequence(const Evidence& evidence, const CallView& hit, const Candidate& candidate) {
  const std::string& code = candidate.finding.code;
  const bool is_conflict =
      code == "collective-mismatch" || code == "message-mismatch" || code == "deadlock";
  if (is_conflict && was_stopped_for(evidence, StopReason::fault)) return false;
  const std::uint64_t hit_us = hit.history->at(hit.index).time_us;
  return std::ranges::any_of(candidate.frontier, [&](const auto& beginning) {
    const History& history = evidence.histories[beginning.first];
    return beginning.second >= history.size() || history.at(beginning.second).time_us >= hit_us;
  });
}

bool is_in_a_call(const History& history) {
  for (EventIndex index = history.size(); index-- > 0;) {
    if (history.at(index).as<Call>() != nullptr) {
      return !history.is_complete[index] && !history.gave_up_after(index);
    }
  }
  return false;
}

// For --hang-after: no process that is left has done anything for that long, and some wait.
bool hangs(const Evidence& evidence, const Hit& hit) {
  const auto& limit = evidence.options.hang_limit;
  if (!limit) return was_stopped_for(evidence, StopReason::hang);
  std::uint64_t latest_us = hit.victim->at(hit.call).time_us;
  bool is_waiting = false;
  for (const History& history : evidence.histories) {
    if (history.size() > 0) latest_us = std::max(latest_us, history.tape().events.back().time_us);
    is_waiting |= !history.is_over && is_in_a_call(history);
  }
  return is_waiting && latest_us + limit->patience_us <= limit->now_us;
}

std::string deed_of(const Injection& injection) {
  if (injection.kind == Injection::Kind::kill) return "was killed";
  if (injection.kind == Injection::Kind::fail) return "got ncclSystemError";
  return injection.seconds ? fmt::format("was stalled for {} s", *injection.seconds)
                           : "was stalled for good";
}

std::string fate_of(const History& history, const Catalog& catalog) {
  if (history.exception) {
    const Exception& raised = *history.at(*history.exception).as<Exception>();
    return fmt::format("raised {}: {}", catalog[raised.type].value,
                       first_line(catalog[raised.message].value));
  }
  if (history.ended_after_stop()) return "had not ended when the job was stopped";
  if (history.exit_status) return fmt::format("exited with status {}", *history.exit_status);
  if (history.signal != 0) return "ended with " + signal_name(history.signal);
  return history.is_over ? "ended as on SIGKILL" : "had not ended";
}

void add_fates(const Evidence& evidence, const Hit& hit, Finding& finding) {
  std::map<std::string, Ranks> ranks_by_fate;
  for (const History& history : evidence.histories) {
    if (&history == hit.victim && hit.injection.kind == Injection::Kind::kill) continue;
    ranks_by_fate[fate_of(history, evidence.catalog)].push_back(history.rank());
  }
  for (const auto& [fate, ranks] : ranks_by_fate) {
    finding.notes.push_back(fmt::format("afterwards, {} {}", name_ranks(sorted(ranks)), fate));
  }
}

}  // namespace

void find_injected_fault(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::optional<Hit> hit = find_hit(evidence);
  if (!hit) return;
  const CallView call = evidence.view({hit->victim->id, hit->call});
  const bool has_consequences = !was_waited_out(evidence, *hit);
  if (has_consequences) {
    std::erase_if(diagnosis.candidates,
                  [&](const Candidate& each) { return is_consequence(evidence, call, each); });
    diagnosis.unknowns.clear();
  }

  // With no beginning, it hides no finding and none hides it.
  Finding& finding = diagnosis.add("injected-fault").finding;
  finding.severity = Severity::warning;
  finding.message = fmt::format("rank {} {} at its NCCL call #{}, on purpose", call.rank,
                                deed_of(hit->injection), hit->injection.call);
  finding.context = "--inject " + to_string(hit->injection);
  finding.culprits = {call.rank};
  add_site(finding, evidence, call, describe(evidence.catalog, call), true);
  if (!has_consequences) return;
  add_fates(evidence, *hit, finding);
  if (hangs(evidence, *hit)) {
    finding.severity = Severity::error;
    finding.message += ", and the job hung";
    finding.help = {{"wait with a timeout, and then abort the communicators or end the ranks"}};
  }
}

bool has_survived_injection(const Evidence& evidence) {
  const std::optional<Hit> hit = find_hit(evidence);
  if (!hit || was_waited_out(evidence, *hit)) return false;
  if (hit->victim->stop != nullptr || hit->victim->worker->launcher == nullptr) return false;
  return std::ranges::any_of(hit->victim->worker->launcher->events, [](const Event& event) {
    const auto* end = event.as<JobEnd>();
    return end != nullptr && end->status == 0 && end->signal == 0;
  });
}

void note_unfired_injections(const Trace& trace, Report& report) {
  for (const Tape& launcher : trace.tapes) {
    if (launcher.process.role != Role::launcher || launcher.events.empty()) continue;
    const auto plan = injection_at(launcher.events.front(), InjectionStage::planned);
    const auto shows_deed = [&](const Tape& tape) {
      return tape.process.launcher == launcher.id &&
             std::ranges::any_of(tape.events, [](const Event& event) {
               return injection_at(event, InjectionStage::fired).has_value();
             });
    };
    if (!plan || std::ranges::any_of(trace.tapes, shows_deed)) continue;
    report.unknowns.push_back(
        fmt::format("--inject {} never fired: rank {} did not get to an NCCL call #{}",
                    to_string(*plan), plan->rank, plan->call));
  }
}

}  // namespace ranktape
