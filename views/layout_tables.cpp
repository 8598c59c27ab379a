#include "views/layout_tables.hpp"

#include <algorithm>
#include <map>

#include "check/words.hpp"
#include "views/beginnings.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kSidesMax = 4;

using Entries = std::vector<LayoutTable::Entry>;

// Each rank has a GPU of its own, so devices are told only of one rank's model before and after.
Entries entries_of(const Catalog& catalog, Ref<Layout> layout, bool is_wrapped, bool with_devices) {
  Entries entries;
  for (const LayoutEntry& entry : catalog[layout].entries) {
    if (is_wrapped && !entry.is_replicated) continue;
    const Tensor& tensor = catalog[entry.tensor];
    std::string rest = with_devices ? tensor.device : catalog[entry.placement].value;
    if (entry.is_buffer || !entry.requires_grad) {
      rest += std::string(rest.empty() ? "" : ", ") + (entry.is_buffer ? "buffer" : "frozen");
    }
    entries.push_back({catalog[entry.name].value, std::string(name_of(tensor.type)),
                       bracketed(tensor.shape),
                       tensor.strides.empty() ? "" : bracketed(tensor.strides), std::move(rest)});
  }
  return entries;
}

LayoutTable before_and_after(const Catalog& catalog, const History& history,
                             const ModelChanged& change) {
  for (const EventIndex index : history.training) {
    const auto* wrapped = history.at(index).as<ModelWrapped>();
    if (wrapped == nullptr || wrapped->model != change.model) continue;
    const std::string rank = name_ranks({history.rank()});
    return {catalog[wrapped->wrapper].value,
            {{rank + ", when wrapped", false, entries_of(catalog, wrapped->layout, false, true)},
             {rank + ", after the change", true, entries_of(catalog, change.layout, false, true)}}};
  }
  return {};
}

LayoutTable table_of(const Evidence& evidence, const Finding& finding) {
  const Catalog& catalog = evidence.catalog;
  LayoutTable table;
  std::map<std::pair<Ref<Layout>, bool>, Ranks> by_layout;
  for (const History& history : evidence.histories) {
    const EventIndex index = beginning_on(history, finding).value_or(history.size());
    if (index >= history.size()) continue;
    const Event& event = history.at(index);
    if (const auto* change = event.as<ModelChanged>())
      return before_and_after(catalog, history, *change);
    if (const auto* wrapped = event.as<ModelWrapped>()) {
      table.wrapper = catalog[wrapped->wrapper].value;
      by_layout[{wrapped->layout, true}].push_back(history.rank());
    } else if (const auto* sharded = event.as<ModelSharded>()) {
      table.wrapper = catalog[sharded->wrapper].value;
      by_layout[{sharded->layout, false}].push_back(history.rank());
    }
  }
  std::map<Entries, Ranks> by_entries;
  for (const auto& [layout, ranks] : by_layout) {
    Ranks& all = by_entries[entries_of(catalog, layout.first, layout.second, false)];
    all.insert(all.end(), ranks.begin(), ranks.end());
  }
  std::vector<std::pair<Ranks, const Entries*>> sides;
  sides.reserve(by_entries.size());
  for (const auto& [entries, ranks] : by_entries) sides.emplace_back(sorted(ranks), &entries);
  std::sort(sides.begin(), sides.end(), [](const auto& one, const auto& other) {
    return std::pair(other.first.size(), one.first[0]) <
           std::pair(one.first.size(), other.first[0]);
  });
  for (const auto& [ranks, entries] : sides) {
    if (table.sides.size() == kSidesMax) {
      table.left_out.insert(table.left_out.end(), ranks.begin(), ranks.end());
      continue;
    }
    const Ranks& culprits = finding.culprits;
    table.sides.push_back(
        {name_ranks(ranks),
         std::includes(culprits.begin(), culprits.end(), ranks.begin(), ranks.end()), *entries});
  }
  table.left_out = sorted(std::move(table.left_out));
  return table;
}

}  // namespace

std::vector<LayoutTable> layout_tables_of(const Evidence& evidence, const Report& report) {
  std::vector<LayoutTable> tables;
  for (const Finding* finding : findings_in(evidence, report)) {
    LayoutTable table = table_of(evidence, *finding);
    if (table.sides.size() > 1) tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace ranktape
