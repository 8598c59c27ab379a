#include "replay/on_gpus_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "check/sites.hpp"
#include "check/words.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

using gpu::Run;
using gpu::Script;
using gpu::Standing;
using gpu::StepRef;

// Of several jobs' outcomes, the last in this order counts.
enum class Reproduction : std::uint8_t { not_reproduced, not_enforced, reproduced };

const char* name_of(Reproduction outcome) {
  if (outcome == Reproduction::reproduced) return "reproduced";
  return outcome == Reproduction::not_enforced ? "not enforced" : "not reproduced";
}

const char* need_for(OpenWait wait) {
  switch (wait) {
    case OpenWait::unbuffered_send: return "a send to wait for its receive";
    case OpenWait::idle_rank: return "a collective to wait for a rank that gives it nothing";
    case OpenWait::peer_connect: return "a first send or receive to block its host";
    case OpenWait::collective_connect: return "a first collective to block its host";
    case OpenWait::full_queue: return "NCCL's queue to be full";
    case OpenWait::free: return "cudaFree to wait for the GPU";
    case OpenWait::kernel_order:
    case OpenWait::kernel_slot: break;
  }
  return "kernels to wait for each other";
}

// What the checker says of the whole trace.
struct Expectation {
  bool is_faulty = false;
  bool has_deadlock = false;
  bool has_timing_fault = false;
};

Expectation expectation_of(const Report& checked) {
  Expectation expected{checked.verdict == Verdict::faulty};
  for (const Finding& finding : checked.findings) {
    expected.has_deadlock |= finding.code == "deadlock" && finding.severity == Severity::error;
    expected.has_timing_fault |= finding.schedule.has_value();
  }
  return expected;
}

class Judge {
 public:
  Judge(const Catalog& catalog, const GpuJob& replayed, const gpu::Patience& patience,
        const Expectation& expected, Report& report, Report::Replay& replay)
      : catalog_(catalog),
        replayed_(replayed),
        plan_(replayed.plan),
        scripts_(plan_.scripts.processes),
        run_(replayed.runs.last),
        patience_(patience),
        expected_(expected),
        report_(report),
        notes_(replay.notes) {}

  // Returns the outcome, if it followed a schedule.
  std::optional<Reproduction> judge() {
    if (run_.ending == Run::Ending::finished) {
      notes_.push_back(
          fmt::format("{} reissued, and all finished", count_of(sum_of(&Standing::calls), "call")));
      judge_values();
    } else if (run_.ending == Run::Ending::hung) {
      judge_hang();
    } else {
      leave_open(describe_failure());
    }
    std::optional<Reproduction> outcome;
    if (plan_.steering) outcome = judge_steering(*plan_.steering);
    note_circumstances();
    return outcome;
  }

 private:
  template <class Field>
  std::uint64_t sum_of(Field Standing::*field) const {
    std::uint64_t sum = 0;
    for (const Standing& process : run_.processes) sum += process.*field;
    return sum;
  }

  std::uint64_t last_seed() const { return replayed_.runs.first_seed + replayed_.runs.count - 1; }
  bool has_delays() const { return gpu::Trial{plan_, last_seed()}.has_delays(); }

  // For what may be the replay's own doing, or this machine's. Beside an error it is no mystery.
  void leave_open(std::string text) {
    (expected_.is_faulty ? notes_ : report_.unknowns).push_back(std::move(text));
  }

  // ---- Where the ranks stood ----

  struct Place {
    std::string words;
    std::optional<StepRef> step;
  };

  // Each rank's oldest unfinished step.
  std::map<std::int32_t, Place> find_places() const {
    std::map<std::int32_t, Place> places;
    for (std::size_t process = 0; process < scripts_.size(); ++process) {
      const Script& script = scripts_[process];
      const Standing& standing = run_.processes[process];
      for (const std::size_t step : standing.unfinished) {
        if (places.contains(script.rank_at(step))) continue;
        places[script.rank_at(step)] = {"in " + script.describe(step), StepRef{process, step}};
      }
      const char* otherwise = !standing.has_started   ? "starting"
                              : standing.has_finished ? "at the end of the tape"
                                                      : "in no call";
      for (const std::int32_t device : script.devices) {
        places.try_emplace(script.worker->rank_on(device), Place{otherwise});
      }
    }
    return places;
  }

  // With the ranks that are in the same place together.
  std::vector<Fact> list_places() const {
    const std::map<std::int32_t, Place> places = find_places();
    std::map<std::string, Ranks> ranks_by_place;
    for (const auto& [rank, place] : places) ranks_by_place[place.words].push_back(rank);
    std::vector<Fact> facts;
    for (const auto& [rank, place] : places) {
      const Ranks& ranks = ranks_by_place[place.words];
      if (ranks.front() != rank) continue;
      facts.push_back(
          {{rank_list(ranks), place.words},
           fmt::format("{} {} {}", name_ranks(ranks), agree(ranks, "is", "are"), place.words)});
    }
    return facts;
  }

  std::string describe_places() const {
    constexpr std::size_t kPlacesMax = 8;
    const std::vector<Fact> facts = list_places();
    std::string text;
    for (std::size_t at = 0; at < std::min(facts.size(), kPlacesMax); ++at) {
      text += (at == 0 ? "" : "; ") + facts[at].sentence;
    }
    if (facts.size() <= kPlacesMax) return text;
    return fmt::format("{}; and {}", text, count_of(facts.size() - kPlacesMax, "more place"));
  }

  std::string describe_failure() const {
    const auto dead = std::ranges::find_if(
        run_.processes, [](const Standing& each) { return !each.failure.empty(); });
    if (dead == run_.processes.end()) return "the replay did not start: " + describe_places();
    return fmt::format("the replay failed: {}; at that moment, {}", dead->failure,
                       describe_places());
  }

  // ---- Findings ----

  void cite(Finding& finding, StepRef call, const char* label) {
    const Script& script = scripts_[call.process];
    if (script.steps[call.step]->as<Call>() == nullptr) return;
    if (!evidence_) evidence_.emplace(catalog_, replayed_.job, options_);
    const Origin origin{
        static_cast<ProcessId>(script.worker - replayed_.job.workers.data()),
        static_cast<EventIndex>(script.steps[call.step] - script.worker->tape->events.data())};
    add_site(finding, *evidence_, evidence_->view(origin), label, true);
  }

  void add(Finding finding) {
    if (has_delays()) {
      finding.help.push_back({fmt::format("--seed {} repeats this run's delays", last_seed())});
    }
    report_.findings.push_back(std::move(finding));
  }

  bool has_call_in_flight() const {
    for (std::size_t process = 0; process < scripts_.size(); ++process) {
      for (const std::size_t step : run_.processes[process].unfinished) {
        if (scripts_[process].steps[step]->as<Call>() != nullptr) return true;
      }
    }
    return false;
  }

  void judge_hang() {
    const std::string silence =
        fmt::format("nothing finished for {} s", patience_.hang_after.count());
    const bool is_foreseen = !plan_.predictions.can_finish || expected_.has_deadlock ||
                             (plan_.steering && plan_.steering->is_stuck);
    // Missing calls, a network that is not set up, or a GPU that cannot hold its ranks (O3).
    const bool may_be_ours =
        !plan_.scripts.is_complete || !has_call_in_flight() || replayed_.seating.doubles_up;
    if (is_foreseen || may_be_ours) {
      return leave_open(fmt::format("the replay hung: {}: {}", silence, describe_places()));
    }
    Finding finding{
        .code = "replay-hang",
        .message = "the replay hung, though the recorded calls fit together",
        .context = silence,
        .columns = {"ranks", "where"},
        .facts = list_places(),
        .help = {{"if these calls can take that long, raise --hang-after"},
                 {"`ranktape check --strict` shows what a GPU may wait for; if it is silent, "
                  "suspect the GPUs, the network or NCCL, and set NCCL_DEBUG=INFO"}}};
    for (const auto& [rank, place] : find_places()) {
      if (place.step) cite(finding, *place.step, "this did not finish in the replay");
    }
    add(std::move(finding));
  }

  void judge_values() {
    const gpu::Predictions& predictions = plan_.predictions;
    if (!predictions.can_finish) {
      notes_.emplace_back("no output was verified, since the calls do not fit together");
      return;
    }
    if (sum_of(&Standing::wrong_elements) != 0) return report_wrong_values();
    notes_.push_back(fmt::format("{} verified", count_of(predictions.certain_outputs, "output")));
    if (predictions.uncertain_outputs == 0) return;
    notes_.back() += fmt::format(", and {} not, since their buffers overlap others in use",
                                 predictions.uncertain_outputs);
  }

  void report_wrong_values() {
    Finding finding{
        .code = "wrong-result",
        .context = count_of(sum_of(&Standing::wrong_elements), "element") + " in all",
        .columns = {"rank", "first wrong output", "element"},
        .notes = {"the inputs were the replay's own, so the job's code is not the cause"},
        .help = {{"replay on other GPUs, or with another NCCL, to see what the fault follows"}}};
    Ranks ranks;
    for (std::size_t process = 0; process < scripts_.size(); ++process) {
      const Standing& standing = run_.processes[process];
      const Script& script = scripts_[process];
      if (standing.wrong_elements == 0) continue;
      const std::size_t step = standing.first_wrong_step;
      if (step >= script.steps.size()) continue;  // even the tally is wrong
      ranks.push_back(script.rank_at(step));
      const std::string call = script.describe(step);
      finding.facts.push_back(
          {{std::to_string(ranks.back()), call, std::to_string(standing.first_wrong_element)},
           fmt::format("rank {}: first at element {} of {}", ranks.back(),
                       standing.first_wrong_element, call)});
      cite(finding, {process, step}, "this gave a wrong result in the replay");
    }
    finding.message = name_ranks(sorted(ranks)) + " got wrong results in the replay";
    if (sum_of(&Standing::was_overtaken) == 0) return add(std::move(finding));
    leave_open(finding.message +
               ", but a launch blocked while another thread went on, which can be the cause");
  }

  // ---- Steering ----

  bool stands_in(const std::vector<StepRef>& cycle) const {
    return std::ranges::all_of(cycle, [&](StepRef call) {
      return std::ranges::binary_search(run_.processes[call.process].unfinished, call.step);
    });
  }

  bool report_expired_gate() {
    for (std::size_t process = 0; process < scripts_.size(); ++process) {
      const std::vector<std::uint64_t>& expired = run_.processes[process].gates_expired;
      if (expired.empty()) continue;
      const Script& script = scripts_[process];
      report_.unknowns.push_back(fmt::format(
          "a gate expired before rank {}'s {}, so the run left the schedule; --gate-budget gives "
          "gates more time",
          script.rank_at(expired.front()), script.describe(expired.front())));
      return true;
    }
    return false;
  }

  Reproduction judge_steering(const gpu::Steering& steering) {
    if (report_expired_gate()) return Reproduction::not_enforced;
    const bool has_hung = run_.ending == Run::Ending::hung;
    if (!has_hung && run_.ending != Run::Ending::finished) return Reproduction::not_enforced;
    if (const std::uint64_t passed = sum_of(&Standing::gates_passed)) {
      notes_.push_back(count_of(passed, "gate") + " kept kernels in the schedule's order");
    }
    const std::uint64_t holding = sum_of(&Standing::gates_holding);
    const bool is_as_scheduled =
        steering.cycles.empty()
            ? steering.is_stuck && !steering.has_gloo_cycle && expected_.is_faulty
            : std::ranges::any_of(steering.cycles, [&](auto& cycle) { return stands_in(cycle); });
    if (has_hung && is_as_scheduled) {
      if (holding != 0) {
        notes_.push_back(count_of(holding, "gate") +
                         " kept kernels from running side by side, as a full GPU does");
      }
      return Reproduction::reproduced;
    }

    const std::size_t notes_before = notes_.size();
    for (const OpenWait wait : steering.unenforced) {
      notes_.push_back(
          fmt::format("the schedule needs {}, which no gate can force", need_for(wait)));
    }
    if (steering.has_gloo_cycle) notes_.emplace_back("the deadlock needs gloo, which is left out");
    if (!steering.is_stuck && expected_.has_timing_fault) {
      notes_.emplace_back("this fault lies in the job's own data and kernels, which are left out");
    }
    if (steering.orders_dropped != 0) {
      notes_.push_back(count_of(steering.orders_dropped, "order") +
                       " between kernels got no gate, which might have blocked the host");
    }
    if (holding != 0) notes_.emplace_back("gates still held, so the hang may be their doing");
    return notes_.size() == notes_before ? Reproduction::not_reproduced
                                         : Reproduction::not_enforced;
  }

  // ---- What differed from the recording ----

  void note_circumstances() {
    const gpu::Seating& seating = replayed_.seating;
    if (seating.sharers > 1) {
      notes_.push_back(fmt::format("{} ranks shared {}, and talked through sockets", seating.ranks,
                                   count_of(seating.gpus, "GPU")));
    }
    if (seating.folds) {
      notes_.emplace_back(
          "ranks of one process shared a GPU, on non-blocking streams only and with no cudaFree");
    }
    if (replayed_.runs.count > 1) {
      notes_.push_back(fmt::format("seeds {} to {} ran, each with its own values and delays",
                                   replayed_.runs.first_seed, last_seed()));
    }
    if (sum_of(&Standing::reuses_memory) != 0) {
      notes_.emplace_back(
          "the recorded buffers did not fit, so they overlap as recorded only within each launch");
    }
    notes_.insert(notes_.end(), plan_.scripts.notes.begin(), plan_.scripts.notes.end());
  }

  const Catalog& catalog_;
  const GpuJob& replayed_;
  const gpu::Plan& plan_;
  const std::vector<Script>& scripts_;
  const Run& run_;
  const gpu::Patience& patience_;
  const Expectation& expected_;
  Report& report_;
  std::vector<std::string>& notes_;
  const CheckOptions options_;
  std::optional<Evidence> evidence_;
};

}  // namespace

void add_gpu_replay(const Catalog& catalog, const std::vector<GpuJob>& jobs,
                    const gpu::Patience& patience, Report& report) {
  const Expectation expected = expectation_of(report);
  Report::Replay replay{.digest = 0};
  std::optional<Reproduction> outcome;
  for (const GpuJob& each : jobs) {
    outcome = std::max(outcome, Judge(catalog, each, patience, expected, report, replay).judge());
    replay.back_end = each.seating.is_virtual ? "virtual-gpu" : "gpu";
    replay.schedules = std::max(replay.schedules, each.runs.count);
    if (each.runs.last.ending != Run::Ending::finished) replay.digest.reset();
    if (replay.digest) replay.digest = hash_mix(*replay.digest, each.runs.digest);
  }
  if (outcome) replay.outcome = name_of(*outcome);
  report.replay = std::move(replay);
  report.conclude();
}

}  // namespace ranktape
