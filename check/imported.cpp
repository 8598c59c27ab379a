#include "check/imported.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/numbers.hpp"
#include "check/words.hpp"

namespace ranktape {
namespace {

std::uint64_t number_of(const Group::Member& member, std::size_t position) {
  const History& history = *member.history;
  if (!history.tape().imported) return position + 1;
  return facts_of(history).numbers.at(member.collectives[position] - history.spans.data());
}

}  // namespace

const Imported& facts_of(const History& history) {
  static const Imported none;
  const std::optional<Imported>& own = history.tape().imported;
  return own ? *own : none;
}

std::uint64_t number_at(const Group& group, std::size_t position) {
  for (const Group::Member& member : group.members) {
    if (position >= member.collectives.size()) continue;
    return number_of(member, position) +
           collectives_omitted(group, member, member.collectives[position]->begin);
  }
  for (const Group::Member& member : group.members) {
    if (member.history == nullptr) continue;
    return position + 1 + collectives_omitted(group, member, member.history->size());
  }
  return position + 1;
}

bool counts_its_past(const CallView& call, std::size_t position) {
  if (!call.history->tape().imported) return calls_dropped(*call.history) == 0;
  if (call.group == nullptr || is_point_to_point(call.signature.function)) return false;
  return number_at(*call.group, position) == position + 1;
}

bool has_full_past(const Group::Member& member, std::size_t position) {
  if (!member.history->tape().imported) return true;
  const std::size_t count = std::min(position + 1, member.collectives.size());
  for (std::size_t at = 0; at < count; ++at) {
    if (!member.collectives[at]->stack || number_of(member, at) != number_of(member, 0) + at) {
      return false;
    }
  }
  return true;
}

void find_imported_blind_spots(const Evidence& evidence, Diagnosis& diagnosis) {
  Ranks missing;
  Ranks hiding;
  Ranks unended;
  for (std::int32_t rank = 0; rank < evidence.job.world_size; ++rank) {
    const History* history = evidence.history_of(rank);
    if (history == nullptr) {
      missing.push_back(rank);
      continue;
    }
    if (facts_of(*history).may_hide_calls) hiding.push_back(rank);
    if (!facts_of(*history).shows_completions && !history->is_over) unended.push_back(rank);
  }
  const auto tell = [&](const Ranks& ranks, std::string_view what) {
    if (!ranks.empty())
      diagnosis.unknowns.push_back(fmt::format("{}: {}", name_ranks(ranks), what));
  };
  tell(missing, "nothing here");
  tell(hiding, "may have made calls that the evidence does not show");
  tell(unended, "no end is logged, so the last calls may not have finished");
}

void describe_source(const Source& source, Report& report) {
  report.source = source.kind;
  if (source.kind == "tapes") return;
  report.calls = source.calls;
  report.lines_unparsed = source.lines_unparsed;
  report.notices.insert(report.notices.begin(), source.notices.begin(), source.notices.end());
  report.conclude();
  if (report.verdict == Verdict::faulty) return;
  if (report.ranks == 0) report.unknowns.clear();
  report.unknowns.insert(report.unknowns.end(), source.unknowns.begin(), source.unknowns.end());
  if (source.calls == 0)
    report.unknowns.push_back("the " + source.kind + " place no call on a rank");
  if (report.unknowns.empty()) return;
  report.unknowns.emplace_back(
      source.kind == "dumps"
          ? "for more, raise TORCH_FR_BUFFER_SIZE, and let TORCH_NCCL_DUMP_ON_TIMEOUT=1 dump every "
            "rank at a timeout; or run under `ranktape record`"
          : "for more, set NCCL_DEBUG=INFO, NCCL_DEBUG_SUBSYS=INIT,COLL and "
            "NCCL_DEBUG_FILE=nccl.%h.%p.log; for dumps, TORCH_FR_BUFFER_SIZE=2000 and "
            "TORCH_NCCL_DUMP_ON_TIMEOUT=1; or run under `ranktape record`");
  // The text shows only the first few.
  std::rotate(report.unknowns.begin() + 1, report.unknowns.end() - 1, report.unknowns.end());
}

}  // namespace ranktape
