#include "check/timeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "check/blame.hpp"
#include "check/evidence.hpp"
#include "check/numbers.hpp"
#include "check/render.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kContextRows = 8;
constexpr std::size_t kColumnsMax = 4;

struct Cell {
  std::string text;
  std::size_t action = 0;          // a hash of all but who takes part
  const Ranks* members = nullptr;  // one list for each group or communicator; null if unknown

  bool operator==(const Cell& other) const { return text == other.text; }
};

struct Column {
  std::int32_t rank = 0;
  std::vector<Cell> calls;
  std::string ending;
};

// As on a mesh, groups that share no rank agree if each makes the same call.
bool agree(const std::vector<Cell>& cells) {
  if (std::ranges::adjacent_find(cells, std::not_equal_to()) == cells.end()) return true;
  std::set<const Ranks*> groups;
  Ranks ranks;
  for (const Cell& cell : cells) {
    if (cell.members == nullptr || cell.action != cells.front().action) return false;
    if (groups.insert(cell.members).second) {
      ranks.insert(ranks.end(), cell.members->begin(), cell.members->end());
    }
  }
  std::ranges::sort(ranks);
  return std::ranges::adjacent_find(ranks) == ranks.end();
}

std::string text_of(const Catalog& catalog, const CallView& call) {
  const Signature& signature = call.signature;
  std::string text = call.name.empty() ? "(no entry)" : call.name;
  if (signature.type != DataType::unknown) {
    text += fmt::format(" {}[{}]", name_of(signature.type),
                        signature.count == kUnknownCount ? "*" : std::to_string(signature.count));
  }
  if (has_reduction(signature.function) && signature.reduction != Reduction::sum &&
      signature.reduction != Reduction::unknown) {
    text += fmt::format(" {}", name_of(signature.reduction));
  }
  if (call.global_peer != kNoPeer) {
    text += fmt::format(" {}={}", has_root(signature.function) ? "root" : "peer", call.global_peer);
  }
  if (call.group != nullptr && call.group->definition->description != "default_pg") {
    constexpr std::size_t kNameLengthMax = 6;
    text += " group=" + call.group->definition->name.substr(0, kNameLengthMax);
  }
  if (call.operation != nullptr && !call.operation->label.empty()) {
    text += " (" + call.operation->label + ")";
  }
  const std::string location = short_location(catalog, call.stack);
  return location.empty() ? text : text + " " + location;
}

Cell cell_of(const Catalog& catalog, CallView call) {
  Cell cell{text_of(catalog, call)};
  if (call.group != nullptr) cell.members = &call.group->definition->members;
  call.group = nullptr;
  call.global_peer = call.signature.peer;
  cell.action = std::hash<std::string>{}(text_of(catalog, call));
  return cell;
}

using Communicators = std::map<std::uint32_t, Ranks>;

const Ranks& members_of(const Evidence& evidence, std::uint32_t communicator,
                        Communicators& known) {
  const auto [entry, is_new] = known.try_emplace(communicator);
  if (!is_new) return entry->second;
  for (const Party& party : evidence.machine.members(communicator)) {
    if (const std::int32_t rank = evidence.rank_of(party); rank >= 0) entry->second.push_back(rank);
  }
  return entry->second;
}

std::vector<Column> columns_of(const Evidence& evidence, const Ranks& wanted,
                               Communicators& communicators) {
  std::map<std::int32_t, Column> by_rank;
  for (const std::int32_t rank : evidence.job.recorded_ranks()) {
    if (wanted.empty() || std::binary_search(wanted.begin(), wanted.end(), rank)) {
      by_rank[rank] = {
          rank, {}, "(" + ending_of(evidence.catalog, *evidence.history_of(rank)) + ")"};
    }
  }
  for (const History& history : evidence.histories) {
    for (EventIndex index = 0; index < history.size(); ++index) {
      const Event& event = history.at(index);
      const auto* bare = history.span_around(index) == nullptr ? event.as<Call>() : nullptr;
      if (bare == nullptr && event.as<SpanBegin>() == nullptr) continue;
      const CallView call = evidence.view({history.id, index});
      const auto column = by_rank.find(call.rank);
      if (column == by_rank.end()) continue;
      Cell cell = cell_of(evidence.catalog, call);
      const auto placement =
          bare ? evidence.machine.placement(history.id, bare->comm) : std::nullopt;
      if (placement) {
        cell.members = &members_of(evidence, placement->communicator, communicators);
        if (placement->communicator > 0)
          cell.text += fmt::format(" comm={}", placement->communicator);
      }
      column->second.calls.push_back(std::move(cell));
    }
  }
  std::vector<Column> columns;
  columns.reserve(by_rank.size());
  for (auto& [rank, column] : by_rank) columns.push_back(std::move(column));
  return columns;
}

// Keeps the largest faction, and those that part from it first. Returns the other ranks.
Ranks hide_late_differences(std::vector<Faction<Column>>& factions) {
  if (factions.size() <= kColumnsMax) return {};
  const auto largest = std::max_element(
      factions.begin(), factions.end(),
      [](const auto& one, const auto& other) { return one.ranks.size() < other.ranks.size(); });
  const std::vector<Cell>& usual = largest->first().calls;
  const auto is_alike = [](const Cell& one, const Cell& other) {
    return one == other || agree({one, other});
  };
  std::vector<std::pair<std::ptrdiff_t, std::size_t>> order;  // calls in common, and the faction
  for (auto faction = factions.begin(); faction != factions.end(); ++faction) {
    const std::vector<Cell>& own = faction->first().calls;
    const auto parting =
        std::mismatch(own.begin(), own.end(), usual.begin(), usual.end(), is_alike).first;
    order.emplace_back(faction == largest ? -1 : parting - own.begin(), order.size());
  }
  std::sort(order.begin(), order.end());
  Ranks hidden;
  for (std::size_t index = kColumnsMax; index < order.size(); ++index) {
    Ranks& ranks = factions[order[index].second].ranks;
    hidden.insert(hidden.end(), ranks.begin(), ranks.end());
    ranks.clear();
  }
  std::erase_if(factions, [](const auto& faction) { return faction.ranks.empty(); });
  return sorted(std::move(hidden));
}

std::string render_job(const Evidence& evidence, const TimelineOptions& options) {
  Communicators communicators;
  auto factions = factions_of(columns_of(evidence, options.ranks, communicators),
                              [](const Column& one, const Column& other) {
                                return one.ending == other.ending && one.calls == other.calls;
                              });
  if (factions.empty()) return "none of those ranks left a tape\n";
  const bool shows_every_rank = options.shows_all || !options.ranks.empty();
  const Ranks hidden = shows_every_rank ? Ranks{} : hide_late_differences(factions);

  std::vector<std::vector<std::string>> rows{{"", "#"}};
  std::size_t length = 0;
  for (const auto& faction : factions) {
    rows.front().push_back(name_ranks(faction.ranks));
    length = std::max(length, faction.first().calls.size());
  }
  const auto cells_at = [&](std::size_t row) {
    std::vector<Cell> cells;
    for (const auto& faction : factions) {
      const Column& column = faction.first();
      if (row < column.calls.size()) {
        cells.push_back(column.calls[row]);
      } else {
        cells.push_back({row == column.calls.size() ? column.ending : ""});
      }
    }
    return cells;
  };
  const auto differs = [&](std::size_t row) { return !agree(cells_at(row)); };
  std::size_t first_difference = 0;
  while (first_difference < length && !differs(first_difference)) ++first_difference;

  const std::int32_t first_rank = factions.front().first().rank;
  const std::uint64_t dropped = calls_dropped(*evidence.history_of(first_rank));
  std::size_t hidden_rows = 0;
  for (std::size_t row = 0; row <= length; ++row) {
    const auto is_near = [&](std::size_t mark) {
      return row + kContextRows >= mark && row <= mark + kContextRows;
    };
    if (options.shows_all || is_near(0) || is_near(first_difference) || is_near(length)) {
      rows.push_back(
          {differs(row) ? "!" : "", row < length ? std::to_string(dropped + row + 1) : ""});
      for (Cell& cell : cells_at(row)) rows.back().push_back(std::move(cell.text));
    } else {
      if (rows.back()[1] != "...") rows.push_back({"", "..."});
      ++hidden_rows;
    }
  }
  std::string text = render_table(rows, "");
  if (dropped > 0) {
    text += fmt::format("--max-size dropped the earlier calls; the numbers are rank {}'s\n",
                        first_rank);
  }
  if (hidden_rows > 0)
    text += fmt::format("{} not shown; --all shows them\n", count_of(hidden_rows, "row"));
  if (!hidden.empty()) {
    text += fmt::format("{} not shown; --ranks chooses\n", name_ranks(hidden));
  }
  return text;
}

}  // namespace

std::string ending_of(const Catalog& catalog, const History& history) {
  if (!history.tape().loss.empty()) return "tape stops short";
  if (history.exception) {
    return "raised " + catalog[history.at(*history.exception).as<Exception>()->type].value;
  }
  if (history.exit_status) return fmt::format("exit {}", *history.exit_status);
  if (!history.is_over) return "no end recorded";
  if (history.ended_after_stop()) return "stopped";
  return history.signal != 0 ? signal_name(history.signal) : "killed";
}

std::string render_timeline(const Trace& trace, const TimelineOptions& options) {
  const std::vector<Job> jobs = split_into_jobs(trace);
  std::string text = jobs.empty() ? "the trace holds no calls\n" : "";
  const CheckOptions defaults;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    if (jobs.size() > 1)
      text += fmt::format("{}job {} of {}\n", index > 0 ? "\n" : "", index + 1, jobs.size());
    text += render_job(Evidence(trace.catalog, jobs[index], defaults), options);
  }
  return text;
}

}  // namespace ranktape
