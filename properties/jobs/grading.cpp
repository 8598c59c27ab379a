#include "properties/jobs/grading.hpp"

#include <algorithm>
#include <array>

#include "check/words.hpp"

namespace ranktape::jobs {
namespace {

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

// Where other ranks are lost or held up, the exception that the fault ends in is all that shows.
bool is_its_exception(const Finding& finding, const Truth& truth) {
  constexpr std::array kRaising{FaultKind::group_mismatch, FaultKind::parameter_mismatch,
                                FaultKind::parameter_stride_mismatch, FaultKind::rank_exception,
                                FaultKind::same_error_on_all_ranks};
  return contains(kRaising, truth.kind) &&
         (finding.code == name_of(FaultKind::rank_exception) ||
          finding.code == name_of(FaultKind::same_error_on_all_ranks));
}

// A fault `is_obscured` by damage, or by another fault.
bool describes(const Finding& finding, const Truth& truth, bool is_obscured) {
  return contains(codes_of(truth.kind), finding.code) ||
         (is_obscured && is_its_exception(finding, truth));
}

bool has_its_severity(const Finding& finding, const Truth& truth) {
  const bool only_warns =
      truth.kind == FaultKind::invalid_call || truth.kind == FaultKind::simulator_limit;
  return (finding.severity == Severity::warning) == only_warns;
}

bool is_in_its_place(const Finding& finding, const Truth& truth, bool is_obscured) {
  const auto& interval = finding.interval;
  const bool is_within = interval && truth.collective && interval->first <= *truth.collective &&
                         *truth.collective <= interval->last;
  const bool has_line =
      truth.line == 0 || std::any_of(finding.sites.begin(), finding.sites.end(),
                                     [&](const Site& site) { return site.line == truth.line; });
  // Calls from one line repeat in every step, so a mismatch must give the number too.
  if (truth.kind == FaultKind::collective_mismatch) return is_within && has_line;
  return is_within || has_line || is_obscured;  // what shows the line may be lost
}

Mark mark_of(const Report& report, const Truth& truth, bool is_obscured) {
  Mark mark = Mark::missed;
  for (const Finding& finding : report.findings) {
    if (!describes(finding, truth, is_obscured) || !has_its_severity(finding, truth)) continue;
    const bool is_blamed = std::any_of(truth.ranks.begin(), truth.ranks.end(),
                                       [&](int rank) { return contains(finding.culprits, rank); });
    mark = std::min(mark, !is_in_its_place(finding, truth, is_obscured) ? Mark::misplaced
                          : is_blamed                                   ? Mark::blamed
                          : truth.is_tie                                ? Mark::tie
                                                                        : Mark::unblamed);
  }
  return mark;
}

// M9: a native all_to_all has met plain messages, which the machine does not model.
bool is_beyond_the_machine(const Report& report) {
  return std::any_of(report.unknowns.begin(), report.unknowns.end(), [](const std::string& each) {
    return each.find("cannot follow") != std::string::npos;
  });
}

// Each adds, drops or moves calls, or both are of one kind. So they can cancel out, and two ranks
// that go wrong at one moment can agree.
bool are_alike(const std::vector<Truth>& truths) {
  constexpr std::array kShifting{FaultKind::deadlock, FaultKind::skipped_call,
                                 FaultKind::extra_call, FaultKind::unmatched_call,
                                 FaultKind::rank_exited};
  return truths.size() == 2 &&
         (truths[0].kind == truths[1].kind ||
          (contains(kShifting, truths[0].kind) && contains(kShifting, truths[1].kind)));
}

}  // namespace

Grade grade(const Report& report, const std::vector<Truth>& truths, bool is_damaged) {
  const bool is_obscured = is_damaged || truths.size() > 1;
  Grade result{.has_echo = !truths.empty() && report.findings.size() > truths.size()};
  for (const Finding& finding : report.findings) {
    for (const std::int32_t rank : finding.culprits) {
      const auto is_its = [&](const Truth& truth) { return contains(truth.ranks, rank); };
      if (std::none_of(truths.begin(), truths.end(), is_its)) result.innocents.push_back(rank);
    }
    if (std::none_of(truths.begin(), truths.end(),
                     [&](const Truth& truth) { return describes(finding, truth, is_obscured); })) {
      result.false_alarms.push_back(finding.code);
    }
  }
  result.innocents = sorted(std::move(result.innocents));
  result.is_outvoted =
      are_alike(truths) && truths[0].ranks != truths[1].ranks && result.innocents.size() == 1;
  if (truths.empty() && !is_damaged && report.verdict == Verdict::inconclusive) {
    result.false_alarms.emplace_back("inconclusive");
  }

  for (const Truth& truth : truths) result.marks.push_back(mark_of(report, truth, is_obscured));
  const bool has_found_one = std::any_of(result.marks.begin(), result.marks.end(),
                                         [](Mark mark) { return mark <= Mark::unblamed; });
  for (Mark& mark : result.marks) {
    if (mark < Mark::misplaced) continue;
    if (report.verdict == Verdict::inconclusive && (is_obscured || is_beyond_the_machine(report))) {
      mark = Mark::inconclusive;
    } else if (has_found_one || (are_alike(truths) && report.verdict == Verdict::clean)) {
      mark = Mark::masked;
    }
  }
  return result;
}

std::string Grade::complaint() const {
  if (!innocents.empty() && !is_outvoted) return "innocent " + name_ranks(innocents) + " blamed";
  if (!false_alarms.empty()) return "false alarm: " + false_alarms.front();
  if (contains(marks, Mark::missed)) return "missed";
  if (contains(marks, Mark::misplaced)) return "misplaced";
  return has_echo ? "more findings than faults" : "";
}

}  // namespace ranktape::jobs
