#include "properties/tally.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ranktape::jobs {
namespace {

std::string heading(std::string_view first) {
  return fmt::format(
      "| {} | Scenarios | Detected | Blamed | Tie | Unblamed | Masked | Inconclusive | Missed "
      "| Outvoted | Innocent | False alarm | Echo "
      "|\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n",
      first);
}

}  // namespace

void Tally::Row::add(const Grade& result) {
  ++scenarios;
  for (const Mark mark : result.marks) ++marks.at(static_cast<std::size_t>(mark));
  (result.is_outvoted ? outvoted : innocent) += result.innocents.empty() ? 0 : 1;
  false_alarms += result.false_alarms.empty() ? 0 : 1;
  echoes += result.has_echo ? 1 : 0;
}

std::string Tally::Row::render(std::string_view name) const {
  const auto of = [&](Mark mark) { return marks.at(static_cast<std::size_t>(mark)); };
  return fmt::format("| {} | {} | {} | {} | {} | {} | {} | {} | {} | {} | {} | {} | {} |\n", name,
                     scenarios, of(Mark::blamed) + of(Mark::tie) + of(Mark::unblamed),
                     of(Mark::blamed), of(Mark::tie), of(Mark::unblamed), of(Mark::masked),
                     of(Mark::inconclusive), of(Mark::misplaced) + of(Mark::missed), outvoted,
                     innocent, false_alarms, echoes);
}

void Tally::add(const Scenario& scenario, const std::vector<Truth>& truths, const Grade& result) {
  const bool is_damaged = !scenario.damage.empty();
  by_class_[{is_damaged, truths.size()}].add(result);
  if (truths.size() == 1 && !is_damaged) by_kind_[truths.front().kind].add(result);
  wrong_ += result.complaint().empty() ? 0 : 1;
  ranks_most_ = std::max(ranks_most_, scenario.job.ranks());
}

std::string Tally::render() const {
  constexpr std::array kFaults{"Correct", "One fault", "Two faults"};
  std::string text = heading("Job");
  std::uint64_t total = 0;
  for (const auto& [key, row] : by_class_) {
    text += row.render(fmt::format("{}{}", kFaults.at(key.second), key.first ? ", damaged" : ""));
    total += row.scenarios;
  }
  text += "\n" + heading("One fault");
  for (const auto& [kind, row] : by_kind_) text += row.render(fmt::format("`{}`", name_of(kind)));
  return text + fmt::format("\n{} scenarios of up to {} ranks; {} went wrong\n", total, ranks_most_,
                            wrong_);
}

}  // namespace ranktape::jobs
