#include "check/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <iterator>

#include "check/detectors.hpp"
#include "check/imported.hpp"
#include "check/injections.hpp"
#include "check/numbers.hpp"
#include "check/race_report.hpp"
#include "check/stale_ids.hpp"
#include "traces/in_parallel.hpp"
#include "traces/injection.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

struct Precedence {
  bool share_a_tape = false;
  bool first_leads = false;
  bool second_leads = false;
};

Precedence compare(const Candidate& first, const Candidate& second) {
  Precedence order;
  for (const auto& [process, index] : first.frontier) {
    const auto other = second.frontier.find(process);
    if (other == second.frontier.end()) continue;
    order.share_a_tape = true;
    order.first_leads |= index < other->second;
    order.second_leads |= other->second < index;
  }
  return order;
}

bool is_race(const Finding& finding) { return finding.code == kRaceCode; }
bool is_drift(const Finding& finding) { return finding.code == "replica-drift"; }
bool is_escaped_cycle(const Finding& finding) {
  return finding.code == "deadlock" && finding.schedule;
}
bool shifts_calls(const Finding& finding) {
  return !finding.schedule &&
         (finding.code == "collective-mismatch" || finding.code == "deadlock" ||
          finding.code == "message-mismatch" || finding.code == "unmatched-call");
}

// One fault, one finding: an error hides what follows it on any of its ranks. One that the run
// escaped hides only its own repeats.
std::vector<Finding> drop_echoes(std::vector<Candidate> candidates) {
  const auto hides = [&](std::size_t cause, std::size_t effect) {
    const Finding& finding = candidates[cause].finding;
    if (finding.severity != Severity::error) return false;
    if (finding.schedule && !candidates[effect].finding.schedule) return false;
    if (is_drift(finding) && is_race(candidates[effect].finding)) return false;
    const Precedence order = compare(candidates[cause], candidates[effect]);
    // Calls that a lost or added one has shifted can wait for each other in ways never meant.
    if (order.share_a_tape && shifts_calls(finding) && is_escaped_cycle(candidates[effect].finding))
      return true;
    if (order.first_leads == order.second_leads) return order.share_a_tape && cause < effect;
    return order.first_leads;
  };
  std::vector<std::size_t> roots;
  for (std::size_t effect = 0; effect < candidates.size(); ++effect) {
    bool is_echo = false;
    for (std::size_t cause = 0; cause < candidates.size() && !is_echo; ++cause) {
      is_echo = cause != effect && hides(cause, effect);
    }
    if (!is_echo) roots.push_back(effect);
  }
  // Faults can precede each other in a ring, each on another rank.
  if (roots.empty() && !candidates.empty()) roots.push_back(0);

  std::vector<Finding> findings;
  findings.reserve(roots.size());
  for (const std::size_t root : roots) findings.push_back(std::move(candidates[root].finding));
  std::stable_partition(findings.begin(), findings.end(),
                        [](const Finding& finding) { return !finding.schedule; });
  // A race that a run has lost makes replicas drift, so it is the likelier root.
  std::stable_partition(std::find_if(findings.begin(), findings.end(), is_drift), findings.end(),
                        is_race);
  return findings;
}

std::vector<void (*)(const Evidence&, Diagnosis&)> detectors_for(const Evidence& evidence) {
  if (is_imported(evidence)) {
    return {find_call_mismatches, find_imported_hangs, find_imported_blind_spots};
  }
  return {find_setup_faults,        find_layout_mismatches,
          find_sharding_mismatches, find_changed_models,
          find_unused_parameters,   find_call_mismatches,
          find_replica_drift,       find_deadlocks,
          find_absent_ranks,        find_deadlocks_under_stricter_rules,
          find_buffer_races,        find_refused_calls,
          find_injected_fault,      find_blind_spots};
}

Diagnosis diagnose(const Evidence& evidence) {
  const auto detectors = detectors_for(evidence);
  // The search for races takes as long as all the rest, and needs nothing of it.
  std::future<Diagnosis> races;
  if (!is_imported(evidence) && threads_for_tapes(evidence.histories.size()) > 1) {
    races = std::async(std::launch::async | std::launch::deferred, [&] {
      Diagnosis own;
      find_buffer_races(evidence, own);
      return own;
    });
  }
  Diagnosis diagnosis;
  ProgressMeter meter("checking", detectors.size());
  for (const auto find : detectors) {
    if (find == find_buffer_races && races.valid()) {
      Diagnosis own = races.get();
      std::ranges::move(own.candidates, std::back_inserter(diagnosis.candidates));
      std::ranges::move(own.notices, std::back_inserter(diagnosis.notices));
    } else {
      find(evidence, diagnosis);
    }
    meter.advance();
  }
  return diagnosis;
}

void check_job(const Evidence& evidence, std::span<const Job> jobs_so_far,
               const std::string& job_name, Report& report) {
  Diagnosis diagnosis = diagnose(evidence);
  for (Candidate& candidate : diagnosis.candidates) {
    explain_by_unwinding(evidence, candidate);
    for (const auto& [process, index] : candidate.frontier) {
      candidate.finding.beginnings[evidence.histories[process].tape().id] = index;
    }
  }
  std::vector<Finding> findings = drop_echoes(std::move(diagnosis.candidates));
  // That ranks were cut short, or left waiting, is no mystery once an error explains it.
  const bool is_explained = std::any_of(findings.begin(), findings.end(), [](const Finding& each) {
    return each.severity == Severity::error;
  });
  for (Finding& finding : findings) {
    explain_by_stale_id(jobs_so_far, finding);
    if (!job_name.empty()) finding.notes.push_back("this is in " + job_name);
    report.findings.push_back(std::move(finding));
  }
  if (is_explained) diagnosis.unknowns.clear();
  report.samples_compared += diagnosis.samples_compared;
  report.is_at_rest = diagnosis.is_at_rest;
  report.cycle_needs = diagnosis.cycle_needs;
  report.notices.insert(report.notices.end(), diagnosis.notices.begin(), diagnosis.notices.end());
  std::uint64_t dropped = 0;
  for (const History& history : evidence.histories) {
    dropped += calls_dropped(history);
    report.calls += history.call_count + history.omitted_before(history.size(), Counted::calls) -
                    calls_dropped(history);
    report.is_virtual |= history.tape().process.virtual_gpus > 0;
    for (const Notice* notice : history.notices) {
      if (injection_in(*notice, InjectionStage::fired)) continue;  // it has a finding
      if (std::count(report.notices.begin(), report.notices.end(), notice->what) == 0) {
        report.notices.push_back(notice->what);
      }
    }
    if (history.tape().loss.empty()) continue;
    report.has_loss = true;
    diagnosis.unknowns.push_back(fmt::format("rank {}'s {} stops short: {}", history.rank(),
                                             is_imported(evidence) ? "evidence" : "tape",
                                             history.tape().loss));
  }
  if (dropped > 0) {
    report.notices.push_back(fmt::format(
        "--max-size dropped the {} earliest calls; this report is about the rest", dropped));
  }
  for (const std::string& unknown : diagnosis.unknowns) {
    report.unknowns.push_back(job_name.empty() ? unknown
                                               : fmt::format("in {}, {}", job_name, unknown));
  }
  report.ranks = std::max<std::int64_t>(report.ranks, evidence.job.world_size);
  report.ranks_recorded =
      std::max(report.ranks_recorded, std::ssize(evidence.job.recorded_ranks()));
}

}  // namespace

Report check_trace(const Trace& trace, const CheckOptions& options) {
  Report report;
  const std::vector<Job> jobs = split_into_jobs(trace);
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const std::string name =
        jobs.size() == 1 ? "" : fmt::format("job {} of the trace's {}", index + 1, jobs.size());
    check_job(Evidence(trace.catalog, jobs[index], options), std::span(jobs).first(index + 1), name,
              report);
  }
  if (jobs.empty()) {
    report.unknowns.emplace_back(
        "no process made an NCCL or torch.distributed call that ranktape could see; if the "
        "program links NCCL statically, link it with libnccl.so and `-cudart shared` instead");
  }
  note_unfired_injections(trace, report);
  describe_source(trace.source, report);
  for (const Tape& tape : trace.tapes) {
    if (tape.process.role != Role::launcher || tape.loss.empty()) continue;
    report.has_loss = true;
    report.unknowns.push_back("the launcher's tape stops short: " + tape.loss);
  }
  report.has_loss |= !trace.unreadable.empty();
  report.unknowns.insert(report.unknowns.end(), trace.unreadable.begin(), trace.unreadable.end());
  report.conclude();
  return report;
}

}  // namespace ranktape
