#include "replay/cut/excerpt.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "check/check.hpp"
#include "check/history.hpp"
#include "check/words.hpp"
#include "replay/cut/prefix.hpp"
#include "replay/cut/ranks.hpp"
#include "replay/cut/sizes.hpp"
#include "traces/reader.hpp"

namespace ranktape {
namespace {

using Changes = std::vector<std::string>;

std::uint64_t count_calls(const Trace& trace) {
  std::uint64_t count = 0;
  for (const Job& job : split_into_jobs(trace)) {
    for (const Worker& worker : job.workers) count += History(0, worker, trace.catalog).call_count;
  }
  return count;
}

void keep_ranks(Trace& trace, const Ranks& ranks, Changes& changes) {
  const cut::RankCutter cutter(trace);
  std::int32_t world_size = 0;
  Ranks recorded;
  for (const Job& job : cutter.jobs()) {
    world_size = std::max(world_size, job.world_size);
    for (const std::int32_t rank : job.recorded_ranks()) recorded.push_back(rank);
  }
  recorded = sorted(std::move(recorded));
  Ranks missing;
  std::ranges::set_difference(ranks, recorded, std::back_inserter(missing));
  if (!missing.empty()) {
    throw InputError(fmt::format("--ranks: the trace has no tape of {}; it holds {}",
                                 name_ranks(missing),
                                 recorded.empty() ? "no rank" : name_ranks(recorded)));
  }
  if (std::ssize(ranks) == world_size) return;
  cut::RankCut cut = cutter.keep(ranks);
  trace.tapes = std::move(cut.tapes);
  const std::string numbers = describe_renumbering(ranks);
  changes.push_back(fmt::format("only {} of {} ran{}{}", name_ranks(ranks), world_size,
                                numbers.empty() ? "" : "; ", numbers));
  if (cut.messages_dropped > 0) {
    changes.push_back(fmt::format("left out {} to or from other ranks",
                                  count_of(cut.messages_dropped, "message")));
  }
  if (cut.roots_moved > 0) {
    changes.push_back(fmt::format("the first rank of its group became the root of {}",
                                  count_of(cut.roots_moved, "call")));
  }
}

void stop_after(Trace& trace, std::uint64_t last, Changes& changes) {
  const std::uint64_t before = count_calls(trace);
  trace.tapes = cut::stopped_after(trace, last);
  const std::uint64_t after = count_calls(trace);
  if (after == before) return;
  changes.push_back(fmt::format("stopped after collective or message #{}, which leaves {} of {}",
                                last, after, count_of(before, "call")));
}

void limit_sizes(Trace& trace, std::uint64_t bytes_max, Changes& changes) {
  const cut::SizeCut cut = cut::limit_sizes(trace, bytes_max);
  const std::string limit = count_of(bytes_max, "byte");
  if (cut.calls > 0) {
    changes.push_back(
        fmt::format("cut the buffers of {} to {}; NCCL may treat smaller calls differently",
                    count_of(cut.calls, "call"), limit));
  }
  if (cut.calls_over > 0) {
    changes.push_back(fmt::format("left one element for each rank in {}, which is more than {}",
                                  count_of(cut.calls_over, "call"), limit));
  }
  if (cut.other_work > 0) {
    changes.push_back(
        fmt::format("cut {} to {}", count_of(cut.other_work, "other buffer use"), limit));
  }
}

bool is_same_fault(const Finding& one, const Finding& other) {
  const auto same_line = [](const Site& left, const Site& right) {
    return left.file == right.file && left.line == right.line;
  };
  return one.code == other.code &&
         (one.sites.empty() || other.sites.empty() ||
          std::ranges::find_first_of(one.sites, other.sites, same_line) != one.sites.end());
}

}  // namespace

std::vector<std::string> cut_trace(Trace& trace, const Cuts& cuts) {
  cut::require_recorded(trace);
  Changes changes;
  // First, while calls still have the numbers that the whole trace's report gives them.
  if (cuts.until) stop_after(trace, *cuts.until, changes);
  if (!cuts.ranks.empty()) keep_ranks(trace, cuts.ranks, changes);
  if (cuts.bytes_max) limit_sizes(trace, *cuts.bytes_max, changes);
  return changes;
}

void hold_against_whole(Report& report, const Trace& whole, bool is_strict) {
  const std::vector<Finding> plain = check_trace(whole, {.is_strict = is_strict}).findings;
  std::set<std::pair<std::string, std::map<std::uint64_t, std::uint64_t>>> taken;
  const auto take_from = [&](const std::vector<Finding>& findings, const Finding& wanted) {
    const auto found = std::ranges::find_if(
        findings, [&](const Finding& each) { return is_same_fault(each, wanted); });
    if (found == findings.end()) return false;
    if (taken.emplace(found->code, found->beginnings).second) report.findings.push_back(*found);
    return true;
  };
  for (const Finding& finding : std::exchange(report.findings, {})) {
    if (finding.code == "wrong-result") {
      report.findings.push_back(finding);
      report.findings.back().notes.emplace_back("these are the cut trace's rank numbers");
      continue;
    }
    if (take_from(plain, finding)) continue;
    const auto schedule = finding.schedule ? parse_schedule(*finding.schedule) : std::nullopt;
    if (schedule && take_from(check_trace(whole, {schedule, is_strict}).findings, finding))
      continue;
    report.unknowns.push_back(
        fmt::format("the cut trace shows what the whole trace does not, so the cut may be its "
                    "cause: {}, with the new rank numbers: {}",
                    finding.code, finding.message));
  }
  report.conclude();
}

std::string describe_renumbering(const Ranks& origins) {
  constexpr std::size_t kNamedMax = 8;
  std::vector<std::string> moves;
  for (std::int32_t rank = 0; rank < std::ssize(origins); ++rank) {
    if (origins[rank] == rank) continue;
    moves.push_back(moves.empty() ? fmt::format("rank {} is now rank {}", origins[rank], rank)
                                  : fmt::format("{} is {}", origins[rank], rank));
  }
  if (moves.size() <= kNamedMax) return join_words(moves);
  return fmt::format("they are now ranks 0-{}, in the same order", origins.size() - 1);
}

}  // namespace ranktape
