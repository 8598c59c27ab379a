#include "check/long_check.hpp"

#include <algorithm>
#include <set>

#include "check/words.hpp"
#include "traces/hash.hpp"
#include "traces/long/long_trace.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

// A race can span a cut, so an epoch is checked after the one before it, or after this many calls.
constexpr std::uint64_t kContextCalls = 16;
constexpr std::uint64_t kAnchorsInOnePart = 6;
constexpr std::size_t kSuspectsMax = 8;
// Of the moments at which replicas parted or met again: local SGD has them without end.
constexpr std::size_t kFirstTurns = 4;
constexpr std::size_t kLastTurns = 2;

std::size_t context_of(const Attempt& attempt) {
  if (attempt.ruler.tick == Ruler::Tick::optimizer_step) return 1;
  return std::max<std::uint64_t>(kContextCalls / attempt.ruler.stride, 1);
}

// Epochs of one attempt, and their cost.
class Selection {
 public:
  explicit Selection(const Attempt& attempt) : attempt_(&attempt), kept_(attempt.epochs.size()) {}

  void add(std::size_t epoch) { add(epoch, epoch); }
  // With their context.
  void add(std::size_t first, std::size_t last) {
    for (std::size_t at = first - std::min(first, context_of(*attempt_)); at <= last; ++at)
      take(at);
  }

  // Lengthens every stretch backwards, evenly, for as long as the budget lasts.
  bool widen(std::uint64_t budget) {
    std::vector<std::size_t> fronts;
    for (std::size_t at = 1; at < kept_.size(); ++at) {
      if (kept_[at] && !kept_[at - 1]) fronts.push_back(at);
    }
    const std::uint64_t before = events_;
    while (!fronts.empty()) {
      std::erase_if(fronts, [&](std::size_t& front) {
        if (front == 0 || kept_[front - 1] || events_ + cost_of(front - 1) > budget) return true;
        take(--front);
        return false;
      });
    }
    return events_ > before;
  }

  const EpochSet& kept() const { return kept_; }
  std::uint64_t events() const { return events_; }

 private:
  std::uint64_t cost_of(std::size_t epoch) const { return attempt_->epochs[epoch].events_held; }
  void take(std::size_t epoch) {
    if (!kept_[epoch]) events_ += cost_of(epoch);
    kept_[epoch] = true;
  }

  const Attempt* attempt_;
  EpochSet kept_;
  std::uint64_t events_ = 0;
};

// From the last sample before replicas parted, or met again, to the first one after.
void add_turns(const Attempt& attempt, Selection& selection) {
  constexpr std::size_t kModels = 8;
  std::vector<std::pair<std::size_t, std::size_t>> turns;
  std::array<std::optional<std::size_t>, kModels> latest;
  for (std::size_t at = 0; at < attempt.epochs.size(); ++at) {
    const Epoch& epoch = attempt.epochs[at];
    for (std::size_t model = 0; model < kModels && epoch.sampled != 0; ++model) {
      const unsigned bit = 1U << model;
      if ((epoch.sampled & bit) == 0) continue;
      const std::optional<std::size_t> last = std::exchange(latest[model], at);
      const unsigned differed = last ? attempt.epochs[*last].differing : 0;
      if (((differed ^ epoch.differing) & bit) != 0) turns.emplace_back(last.value_or(at), at);
    }
  }
  for (std::size_t at = 0; at < turns.size(); ++at) {
    if (at < kFirstTurns || at + kLastTurns >= turns.size()) {
      selection.add(turns[at].first, turns[at].second);
    }
  }
}

// What the final report needs, whatever the parts show.
Selection anchors_of(const Attempt& attempt) {
  Selection anchors(attempt);
  const std::vector<Epoch>& epochs = attempt.epochs;
  anchors.add(epochs.size() - 1);
  // It parts what was dropped from what is passed by.
  if (attempt.lacks_first_epoch) anchors.add(std::min<std::size_t>(1, epochs.size() - 1));
  const auto after =
      std::ranges::upper_bound(epochs, attempt.first_unfinished_cut, {}, &Epoch::cut);
  anchors.add(after - epochs.begin() - 1);
  add_turns(attempt, anchors);
  return anchors;
}

bool is_error(const Finding& finding) { return finding.severity == Severity::error; }

}  // namespace

class LongCheck::Run {
 public:
  Run(LongCheck& check, TraceFiles files, const CheckOptions& options)
      : check_(check),
        budget_(check.budget_),
        options_(options),
        source_(std::move(files), budget_.whole) {}

  Report report() {
    check_.trace_ = {};
    check_.events_ = source_.events();
    if (source_.events() <= budget_.whole) return judge_all();
    for (const Attempt& attempt : source_.attempts()) {
      finals_.push_back(anchors_of(attempt));
      look_through(finals_.size() - 1);
    }
    Report report = judge_finals();
    if (report.verdict == Verdict::faulty || has_suspected_error_) {
      // Blame and causes go by the steps before, so they get as many as can be had.
      if (source_.events() <= budget_.explanation) return judge_all();
      bool is_wider = false;
      for (Selection& each : finals_)
        is_wider |= each.widen(budget_.explanation / 2 / finals_.size());
      if (is_wider) report = judge_finals();
    }
    if (report.findings.empty()) check_.cleared_.insert(unproven_.begin(), unproven_.end());
    if (variants_left_ > 0 && report.verdict != Verdict::faulty) {
      report.notices.push_back(
          count_of(variants_left_, "step") +
          " of this long trace differ from others only in sizes and addresses: their calls agree, "
          "but were not searched for races; `ranktape check --thorough` does that");
    }
    if (has_suspected_error_ && report.verdict != Verdict::faulty) {
      report.unknowns.emplace_back(
          "a part of this long trace looks faulty by itself, but not beside its end; "
          "`ranktape check --whole` settles it");
      report.conclude();
    }
    return report;
  }

 private:
  struct Novelty {
    std::size_t epoch = 0;
    std::uint64_t key = 0;
  };

  // The epochs that do something new, or do it after something new. Without `minds_sizes`, new
  // sizes count only where partners disagree on them.
  std::vector<Novelty> novelties_of(const Attempt& attempt, bool minds_sizes) const {
    const std::size_t context = context_of(attempt);
    std::vector<Novelty> found;
    std::unordered_set<std::uint64_t> seen;
    for (std::size_t at = 0; at + 1 < attempt.epochs.size(); ++at) {
      const bool is_exact = minds_sizes || attempt.epochs[at].conduct.discord != 0;
      std::uint64_t key = is_exact ? 1 : 0;
      for (std::size_t each = at - std::min(at, context); each <= at; ++each) {
        const Conduct& conduct = attempt.epochs[each].conduct;
        key = hash_mix(key, is_exact ? conduct.exact : conduct.form);
      }
      if (!check_.cleared_.contains(key) && seen.insert(key).second) found.push_back({at, key});
    }
    return found;
  }

  std::vector<Novelty> choose_epochs(const Attempt& attempt) {
    std::vector<Novelty> forms = novelties_of(attempt, false);
    if (!options_.looks_for_escapes) return forms;
    std::vector<Novelty> variants = novelties_of(attempt, true);
    Selection all(attempt);
    for (const Novelty& each : variants) all.add(each.epoch);
    if (all.events() <= budget_.variants) return variants;
    variants_left_ += variants.size() - std::min(variants.size(), forms.size());
    return forms;
  }

  // Checks the new epochs in parts, but for those that fit beside the anchors.
  void look_through(std::size_t number) {
    const Attempt& attempt = source_.attempts()[number];
    const std::vector<Novelty> novelties = choose_epochs(attempt);
    Selection all = finals_[number];
    for (const Novelty& each : novelties) all.add(each.epoch);
    // Where single epochs are that large, parts would repeat most of their work as context.
    const std::uint64_t anchors = finals_[number].events();
    const std::uint64_t share =
        std::min(budget_.one_pass, budget_.most) / source_.attempts().size();
    const std::uint64_t roomy = std::min(kAnchorsInOnePart * anchors, share);
    if (all.events() <= std::max({budget_.part, 2 * anchors, roomy})) {
      finals_[number] = std::move(all);
      for (const Novelty& each : novelties) unproven_.push_back(each.key);
      return;
    }
    ProgressMeter meter("checking", novelties.size(), "steps");
    for (std::size_t next = 0; next < novelties.size();) {
      Selection part(attempt);
      std::vector<std::uint64_t> keys;
      // At least as much is new as is context.
      for (; next < novelties.size() &&
             (part.events() < budget_.part || keys.size() <= context_of(attempt));
           ++next) {
        part.add(novelties[next].epoch);
        keys.push_back(novelties[next].key);
      }
      if (is_clean(number, part)) check_.cleared_.insert(keys.begin(), keys.end());
      meter.advance(keys.size());
      if (has_certain_error_ || (has_suspected_error_ && suspects_.size() >= kSuspectsMax)) return;
    }
  }

  // A part's findings only say where the final report must look.
  bool is_clean(std::size_t attempt, const Selection& part) {
    if (part.events() > budget_.most) throw TooLong();
    CheckOptions options = options_;
    options.hang_limit.reset();
    std::vector<Finding> findings =
        check_trace(source_.read_part(attempt, part.kept()), options).findings;
    // Whether replicas meet again is not for a part to say. The anchors hold their story.
    std::erase_if(findings, [](const Finding& each) { return each.code == "replica-drift"; });
    for (const Finding& finding : findings) {
      has_suspected_error_ |= is_error(finding);
      has_certain_error_ |= is_error(finding) && !finding.schedule;
      const Site site = finding.sites.empty() ? Site{} : finding.sites.front();
      if (suspects_.size() >= kSuspectsMax && !is_error(finding)) continue;
      if (!suspects_.emplace(finding.code, site.file, site.line).second) continue;
      std::set<std::size_t> epochs;
      for (const auto& [tape, index] : finding.beginnings) {
        epochs.insert(source_.epoch_of(tape, index));
      }
      // A fault may surface in the epoch after it begins, or need a long run-up.
      for (const std::size_t epoch : epochs) {
        finals_[attempt].add(epoch, std::min(epoch + 1, part.kept().size() - 1));
      }
    }
    return findings.empty();
  }

  Report judge_all() {
    if (source_.events() > budget_.most) throw TooLong();
    check_.trace_ = {};
    check_.trace_ = source_.read_all();
    return check_trace(check_.trace_, options_);
  }

  Report judge_finals() {
    std::vector<EpochSet> kept;
    std::uint64_t events = 0;
    for (const Selection& each : finals_) {
      kept.push_back(each.kept());
      events += each.events();
    }
    if (events > budget_.most) throw TooLong();
    check_.trace_ = {};
    check_.trace_ = source_.read(kept);
    Report report = check_trace(check_.trace_, options_);
    for (Finding& finding : report.findings) renumber_schedule(finding);
    std::uint64_t moments = 0;
    for (const Attempt& attempt : source_.attempts()) {
      moments += std::ranges::count_if(attempt.epochs,
                                       [](const Epoch& each) { return each.sampled != 0; });
    }
    if (report.samples_compared > 0) {
      report.samples_compared = std::max(report.samples_compared, moments);
    }
    return report;
  }

  // A race's schedule names an event, and is replayed on the whole trace.
  void renumber_schedule(Finding& finding) {
    std::optional<Schedule> schedule = parse_schedule(finding.schedule.value_or(""));
    if (!schedule || schedule->strategy != Strategy::hold) return;
    for (const Job& job : split_into_jobs(check_.trace_)) {
      if (schedule->choices.front() >= job.workers.size()) continue;
      const std::uint64_t tape = job.workers[schedule->choices.front()].tape->id;
      if (!finding.beginnings.contains(tape)) continue;
      schedule->choices.back() = source_.index_in_all(tape, schedule->choices.back());
      finding.schedule = to_string(*schedule);
      return;
    }
  }

  LongCheck& check_;
  const CheckBudget& budget_;
  const CheckOptions& options_;
  LongTrace source_;
  std::vector<Selection> finals_;        // by attempt
  std::vector<std::uint64_t> unproven_;  // the keys of new epochs among them
  std::set<std::tuple<std::string, std::string, std::uint32_t>> suspects_;  // code, file, line
  std::size_t variants_left_ = 0;
  bool has_suspected_error_ = false;
  bool has_certain_error_ = false;
};

Report LongCheck::run(TraceFiles files, const CheckOptions& options) {
  return Run(*this, std::move(files), options).report();
}

}  // namespace ranktape
