#include "properties/jobs/grading.hpp"

#include <algorithm>

#include "check/words.hpp"

namespace ranktape::jobs {
namespace {

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

bool has_its_code(const Finding& finding, const Truth& truth) {
  const bool only_warns =
      truth.kind == FaultKind::invalid_call || truth.kind == FaultKind::simulator_limit;
  return contains(codes_of(truth.kind), finding.code) &&
         (finding.severity == Severity::warning) == only_warns;
}

bool is_in_its_place(const Finding& finding, const Truth& truth) {
  const auto& interval = finding.interval;
  const bool is_within = interval && truth.collective && interval->first <= *truth.collective &&
                         *truth.collective <= interval->last;
  const bool has_line =
      truth.line == 0 || std::any_of(finding.sites.begin(), finding.sites.end(),
                                     [&](const Site& site) { return site.line == truth.line; });
  // Calls from one line repeat in every step, so a mismatch must give the number too.
  return truth.kind == FaultKind::collective_mismatch ? is_within && has_line
                                                      : is_within || has_line;
}

Mark mark_of(const Report& report, const Truth& truth) {
  Mark mark = Mark::missed;
  for (const Finding& finding : report.findings) {
    if (!has_its_code(finding, truth)) continue;
    const bool is_blamed = std::any_of(truth.ranks.begin(), truth.ranks.end(),
                                       [&](int rank) { return contains(finding.culprits, rank); });
    mark = std::min(mark, !is_in_its_place(finding, truth) ? Mark::misplaced
                          : is_blamed                      ? Mark::blamed
                          : truth.is_tie                   ? Mark::tie
                                                           : Mark::unblamed);
  }
  return mark;
}

}  // namespace

Grade grade(const Report& report, const std::vector<Truth>& truths, bool is_damaged) {
  Grade result{.has_echo = !truths.empty() && report.findings.size() > truths.size()};
  for (const Finding& finding : report.findings) {
    for (const std::int32_t rank : finding.culprits) {
      const auto is_its = [&](const Truth& truth) { return contains(truth.ranks, rank); };
      if (std::none_of(truths.begin(), truths.end(), is_its)) result.innocents.push_back(rank);
    }
    const auto describes = [&](const Truth& truth) { return has_its_code(finding, truth); };
    if (std::none_of(truths.begin(), truths.end(), describes)) {
      result.false_alarms.push_back(finding.code);
    }
  }
  result.innocents = sorted(std::move(result.innocents));
  if (truths.empty() && !is_damaged && report.verdict == Verdict::inconclusive) {
    result.false_alarms.emplace_back("inconclusive");
  }

  for (const Truth& truth : truths) result.marks.push_back(mark_of(report, truth));
  const bool has_found_one = std::any_of(result.marks.begin(), result.marks.end(),
                                         [](Mark mark) { return mark <= Mark::unblamed; });
  for (Mark& mark : result.marks) {
    if (mark < Mark::misplaced) continue;
    if (is_damaged && report.verdict == Verdict::inconclusive) {
      mark = Mark::inconclusive;
    } else if (has_found_one) {
      mark = Mark::masked;
    }
  }
  return result;
}

std::string Grade::complaint() const {
  if (!innocents.empty()) return "innocent " + name_ranks(innocents) + " blamed";
  if (!false_alarms.empty()) return "false alarm: " + false_alarms.front();
  if (contains(marks, Mark::missed)) return "missed";
  if (contains(marks, Mark::misplaced)) return "misplaced";
  return has_echo ? "more findings than faults" : "";
}

}  // namespace ranktape::jobs
