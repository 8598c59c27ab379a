#include "replay/shrink/shrink.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <span>

#include "check/check.hpp"
#include "check/words.hpp"
#include "replay/cut/ranks.hpp"
#include "replay/shrink/gist.hpp"
#include "replay/shrink/pieces.hpp"
#include "replay/shrink/suspects.hpp"
#include "sim/cheapest_scheduler.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape {
namespace {

using cut::Tapes;
using shrink::Gist;
using shrink::Piece;

// Work is counted in events checked, so that the result does not depend on the machine's speed.
constexpr std::uint64_t kWorkMin = 40'000'000;
constexpr std::uint64_t kWholeChecksMax = 30;
constexpr std::uint64_t kWorkOfAnyCheck = 500;
// Beyond these, a shorter trace is worth more than the finding's advice.
constexpr std::size_t kFewRanks = 3;
constexpr std::uint64_t kFewCalls = 10;

std::uint64_t count_events(const Tapes& tapes) {
  std::uint64_t count = 0;
  for (const Tape& tape : tapes) count += tape.events.size();
  return count;
}

// The calls themselves show these faults, and the advice only guesses at what led to them.
bool is_plain_from_calls(const std::string& code) {
  return code == "collective-mismatch" || code == "message-mismatch" || code == "unmatched-call" ||
         code == "deadlock";
}

Ranks all_ranks(std::int64_t count) {
  Ranks ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// No deadlock is certain under the rules that virtual GPUs follow by default.
bool passes_on_a_good_day(const Trace& trace) {
  Machine machine(rules_of_seed(0));
  CheapestScheduler scheduler;
  play(split_into_jobs(trace).front(), machine, scheduler);
  return machine.standstill().deadlocks.empty();
}

bool has_ended_well(const Tape& tape) {
  return tape.process.role == Role::launcher ||
         std::ranges::any_of(tape.events, [](const Event& event) {
           const auto* exit = event.as<Exit>();
           return exit != nullptr && exit->status == 0 && exit->signal == 0;
         });
}

// An observed error comes first whatever else is found, and costs the fewest passes.
Report first_report(const Trace& trace, bool is_strict) {
  if (!std::ranges::all_of(trace.tapes, has_ended_well)) {
    Report report = check_trace(trace, {.is_strict = is_strict, .looks_for_escapes = false});
    if (report.verdict == Verdict::faulty && !report.findings.front().schedule) return report;
  }
  return check_trace(trace, {.is_strict = is_strict});
}

// Leaves only the job in which the finding is.
void keep_job_of(const Finding& finding, Trace& trace) {
  const std::vector<Job> jobs = split_into_jobs(trace);
  const auto job = std::find_if(jobs.begin(), jobs.end(), [&](const Job& each) {
    return std::any_of(each.workers.begin(), each.workers.end(), [&](const Worker& worker) {
      return finding.beginnings.contains(worker.tape->id);
    });
  });
  if (job == jobs.end()) return;
  std::set<std::uint64_t> ids;
  for (const Worker& worker : job->workers)
    ids.insert({worker.tape->id, worker.tape->process.launcher});
  std::erase_if(trace.tapes, [&](const Tape& tape) { return !ids.contains(tape.id); });
}

// `result.trace` always has the finding. Each step tries smaller tapes in its place.
class Shrinker {
 public:
  Shrinker(Shrunk& result, const Finding& finding, bool is_strict)
      : result_(result),
        trace_(result.trace),
        options_{.is_strict = is_strict,
                 .looks_for_escapes = finding.schedule || finding.severity == Severity::warning},
        wanted_(finding, {}),
        finding_(finding),
        calls_(result.before.calls),
        allowance_(std::max(kWorkMin, kWholeChecksMax * result.events_before)) {
    for (const Finding& each : result.before.findings) known_codes_.insert(each.code);
    if (finding.code != "deadlock" || !wanted_.is_possible) must_pass_ = false;
  }

  void run() {
    const bool is_plain = is_plain_from_calls(wanted_.code);
    keeps_advice_ = !is_plain;
    guess_ranks();
    if (!options_.looks_for_escapes) look_for_escapes();
    wanted_.advice = Gist(finding_, {}).advice;
    keeps_advice_ = true;
    reduce();
    if (is_plain && (result_.origins.size() > kFewRanks || calls_ > kFewCalls)) {
      keeps_advice_ = false;
      reduce();
    }
    result_.is_finished = work_ < allowance_;
    allowance_ = ~std::uint64_t{0};
    accept(cut::tidied(trace_.tapes), result_.origins);
  }

 private:
  // Leaving out a wait must not add a race to the report.
  void look_for_escapes() {
    options_.looks_for_escapes = true;
    for (const Finding& each : check_trace(trace_, options_).findings) {
      known_codes_.insert(each.code);
    }
  }

  void reduce() {
    for (bool has_changed = true; has_changed;) {
      drop_all(Piece::Kind::device_work);
      drop_all(Piece::Kind::annotation);
      drop_pieces();
      has_changed = drop_ranks();
    }
  }

  // Takes the tapes for the trace's own if they keep the finding. Otherwise it leaves them.
  bool accept(Tapes tapes, const Ranks& origins) {
    if (work_ >= allowance_) return false;
    work_ += kWorkOfAnyCheck + count_events(tapes);
    meter_.advance();
    std::swap(trace_.tapes, tapes);
    const Report report = check_trace(trace_, options_);
    const bool is_kept = keeps_finding(report, origins);
    // A run that escaped must stay one that can: its first messages, for one, connect (M17).
    const bool is_stuck = is_kept && must_pass_ != false && !passes_on_a_good_day(trace_);
    std::swap(trace_.tapes, tapes);
    if (is_stuck && !must_pass_) must_pass_ = passes_on_a_good_day(trace_);
    if (!is_kept || (is_stuck && must_pass_ == true)) return false;
    trace_.tapes = std::move(tapes);
    result_.origins = origins;
    finding_ = report.findings.front();
    calls_ = report.calls;
    return true;
  }

  bool keeps_finding(const Report& report, const Ranks& origins) const {
    if (report.findings.empty() || report.ranks != std::ssize(origins)) return false;
    const Gist gist(report.findings.front(), origins);
    const auto is_known = [&](const Finding& each) { return known_codes_.contains(each.code); };
    if (!wanted_.is_kept_by(gist, origins) || (keeps_advice_ && gist.advice != wanted_.advice) ||
        !std::all_of(report.findings.begin(), report.findings.end(), is_known)) {
      return false;
    }
    const std::vector<Job> jobs = split_into_jobs(trace_);
    return jobs.size() == 1 && has_same_ranks(jobs.front(), origins);
  }

  // Without a framework, a rank is known by its largest communicator, which must not change it.
  bool has_same_ranks(const Job& job, const Ranks& origins) const {
    return std::all_of(job.workers.begin(), job.workers.end(), [&](const Worker& worker) {
      const auto own = ranks_by_tape_.find(worker.tape->id);
      return own == ranks_by_tape_.end() || own->second.contains(origins[worker.rank]);
    });
  }

  // `ranks` are the trace's present ones.
  bool keep_ranks(const cut::RankCutter& cutter, Ranks ranks) {
    ranks = sorted(std::move(ranks));
    Ranks origins;
    for (const std::int32_t rank : ranks) origins.push_back(result_.origins[rank]);
    const auto is_culprit = [&](std::int32_t rank) {
      return std::ranges::binary_search(wanted_.culprits, rank);
    };
    if (work_ >= allowance_) return false;
    if (!wanted_.culprits.empty() && std::ranges::none_of(origins, is_culprit)) return false;
    for (const cut::Strays strays : {cut::Strays::dropped, cut::Strays::passed_on}) {
      cut::RankCut cut = cutter.keep(ranks, strays);
      if (strays == cut::Strays::passed_on && cut.messages_passed_on == 0) break;
      if (accept(std::move(cut.tapes), origins)) {
        result_.has_passed_messages_on |= cut.messages_passed_on > 0;
        result_.has_moved_roots |= cut.roots_moved > 0;
        return true;
      }
      if (cut.messages_dropped == 0) break;
    }
    return false;
  }

  // Few ranks make every later check cheap. With fewer than three, only a long history can blame.
  void guess_ranks() {
    const cut::RankCutter cutter(trace_);
    const Job& job = cutter.jobs().front();
    result_.origins = all_ranks(job.world_size);
    for (const Worker& worker : job.workers) {
      std::set<std::int32_t>& own = ranks_by_tape_[worker.tape->id] = {worker.rank};
      for (const auto& [comm, rank] : worker.ranks_by_comm) own.insert(rank);
    }
    const auto suspects = shrink::rank_suspects(finding_, job, cutter.rosters(0));
    for (std::size_t count = wanted_.culprits.empty() ? 2 : kFewRanks; count < suspects.size();
         count = count < 4 ? count + 1 : 2 * count) {
      if (keep_ranks(cutter, Ranks(suspects.begin(), suspects.begin() + count))) return;
    }
  }

  bool drop_ranks() {
    const std::size_t before = result_.origins.size();
    for (std::size_t chunk = before / 2; chunk > 0; chunk /= 2) {
      std::optional<cut::RankCutter> cutter;
      for (std::size_t end = result_.origins.size(); end > 0; end -= std::min(end, chunk)) {
        Ranks ranks = all_ranks(std::ssize(result_.origins));
        ranks.erase(ranks.begin() + (end - std::min(end, chunk)), ranks.begin() + end);
        if (ranks.empty()) continue;
        if (!cutter) cutter.emplace(trace_);
        if (keep_ranks(*cutter, std::move(ranks))) cutter.reset();
      }
    }
    return result_.origins.size() < before;
  }

  static void mark(std::span<const Piece> pieces, bool goes, cut::Omissions& omissions) {
    for (const Piece& piece : pieces) {
      for (const Piece::Place place : piece.events) omissions[place.tape][place.event] = goes;
    }
  }

  void drop_all(Piece::Kind kind) {
    std::vector<Piece> pieces = shrink::find_pieces(trace_);
    std::erase_if(pieces, [&](const Piece& piece) { return piece.kind != kind; });
    if (!pieces.empty()) drop_chunks(pieces, pieces.size());
  }

  // Tries to do without each run of `chunk` pieces, from the last to the first.
  bool drop_chunks(std::span<const Piece> pieces, std::size_t chunk) {
    const Tapes whole = trace_.tapes;
    const std::uint64_t cost = count_events(whole) / 8;  // of a sweep, beside that of a check
    cut::Omissions omissions = cut::no_omissions(whole);
    bool has_changed = false;
    for (; !pieces.empty() && work_ < allowance_; work_ += cost) {
      const std::span<const Piece> tried = pieces.last(std::min(chunk, pieces.size()));
      pieces = pieces.first(pieces.size() - tried.size());
      mark(tried, true, omissions);
      if (accept(cut::without(whole, omissions), result_.origins)) {
        has_changed = true;
      } else {
        mark(tried, false, omissions);
      }
    }
    return has_changed;
  }

  // Ever shorter runs, until no single piece can go.
  void drop_pieces() {
    std::vector<Piece> pieces = shrink::find_pieces(trace_);
    for (bool has_changed = true; has_changed && work_ < allowance_;) {
      has_changed = false;
      for (std::size_t chunk = 2 * pieces.size(); chunk > 1 && !pieces.empty();) {
        chunk = (std::min(chunk, pieces.size()) + 1) / 2;
        if (drop_chunks(pieces, chunk)) {
          has_changed = true;
          pieces = shrink::find_pieces(trace_);
        }
      }
    }
  }

  Shrunk& result_;
  Trace& trace_;
  CheckOptions options_;
  Gist wanted_;
  Finding finding_;  // as the present trace shows it
  std::uint64_t calls_;
  std::set<std::string> known_codes_;
  std::map<std::uint64_t, std::set<std::int32_t>> ranks_by_tape_;  // as at first
  std::optional<bool> must_pass_;  // found out only when needed, since it takes a whole pass
  bool keeps_advice_ = true;
  std::uint64_t allowance_;
  std::uint64_t work_ = 0;
  ProgressMeter meter_{"shrinking", 0, "tries"};
};

}  // namespace

Shrunk shrink_trace(Trace trace, bool is_strict) {
  cut::require_recorded(trace);
  Shrunk result{.trace = std::move(trace), .is_strict = is_strict};
  result.events_before = count_events(result.trace.tapes);
  result.before = first_report(result.trace, is_strict);
  if (result.before.findings.empty()) return {.before = std::move(result.before)};

  const Finding& finding = result.before.findings.front();
  keep_job_of(finding, result.trace);
  result.trace.unreadable.clear();
  Shrinker(result, finding, is_strict).run();
  result.after = check_trace(result.trace, {.is_strict = is_strict});
  result.events_after = count_events(result.trace.tapes);
  return result;
}

}  // namespace ranktape
