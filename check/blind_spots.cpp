// Loss is data: whatever the tapes cannot show turns "clean" into "inconclusive".
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/detectors.hpp"
#include "check/injections.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

std::string unfinished_state(const History& history, const Catalog& catalog) {
  if (history.exception) {
    const Exception& raised = *history.at(*history.exception).as<Exception>();
    if (raised.is_interrupt) return "interrupted";
    return fmt::format("failed with {}: {}", catalog[raised.type].value,
                       first_line(catalog[raised.message].value));
  }
  if (history.exit_status || !history.tape().loss.empty()) return "";
  if (!history.is_over) return "still running, or killed together with the launcher";
  if (history.ended_after_stop()) return "stopped before the end";
  return history.signal != 0 ? "ended by " + signal_name(history.signal) : "killed";
}

void find_missing_tapes(const Job& job, Diagnosis& diagnosis) {
  const Ranks recorded = job.recorded_ranks();
  Ranks missing;
  for (std::int32_t rank = 0; rank < job.world_size; ++rank) {
    if (!std::binary_search(recorded.begin(), recorded.end(), rank)) missing.push_back(rank);
  }
  if (missing.empty()) return;
  diagnosis.unknowns.push_back(fmt::format(
      "{} left no tape here: {} not start, ran without ranktape, or wrote to another folder",
      name_ranks(missing), agree(missing, "it did", "they did")));
}

void find_simulator_limit(const Evidence& evidence, Diagnosis& diagnosis) {
  for (const History& history : evidence.histories) {
    if (history.stop == nullptr || history.stop->reason != StopReason::simulator_limit) continue;
    Candidate& candidate = diagnosis.add("simulator-limit");
    candidate.begins_at(history, history.size());
    Finding& finding = candidate.finding;
    finding.severity = Severity::warning;
    finding.message = "the job cannot go on under virtual GPUs, though it might on real ones";
    finding.notes = {history.stop->detail};
    finding.help = {{"run it under `ranktape record` on GPUs to settle this"}};
    return;
  }
}

}  // namespace

void find_blind_spots(const Evidence& evidence, Diagnosis& diagnosis) {
  find_missing_tapes(evidence.job, diagnosis);
  find_simulator_limit(evidence, diagnosis);

  std::map<std::string, Ranks> ranks_by_state;
  bool has_activity = false;
  const bool may_end_anyhow = has_survived_injection(evidence);
  for (const History& history : evidence.histories) {
    has_activity |= history.call_count > 0 || !history.inputs.empty();
    if (const std::string state = unfinished_state(history, evidence.catalog);
        !state.empty() && !may_end_anyhow) {
      ranks_by_state[state].push_back(history.rank());
    }
    for (const Event& event : history.tape().events) {
      if (const auto* unmodelled = event.as<Unmodelled>()) {
        ranks_by_state["did something that ranktape cannot follow: " + unmodelled->what].push_back(
            history.rank());
      } else if (event.as<Unknown>() != nullptr) {
        ranks_by_state["recorded events that only a later ranktape knows"].push_back(
            history.rank());
      }
    }
  }
  for (const Origin call : evidence.playback.misunderstood) {
    ranks_by_state["made a call that should have failed, yet no failure is recorded"].push_back(
        evidence.histories[call.process].rank());
  }
  for (auto& [state, ranks] : ranks_by_state) {
    diagnosis.unknowns.push_back(
        fmt::format("{}: {}", name_ranks(sorted(std::move(ranks))), state));
  }
  if (!has_activity) diagnosis.unknowns.emplace_back("no rank made a collective, send or receive");
}

}  // namespace ranktape
