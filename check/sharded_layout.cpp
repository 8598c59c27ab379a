#include "check/sharded_layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace ranktape {
namespace {

using Difference = std::optional<ShardingDifference>;

constexpr std::string_view kUnitMark = " in unit ";

Difference compare(const ShardedTensor& one, const ShardedTensor& other) {
  if (!has_same_form(one, other)) return {{ShardingFlaw::form, &one, &other}};
  if (!one.placement.empty() && !other.placement.empty() && one.placement != other.placement) {
    return {{ShardingFlaw::placement, &one, &other}};
  }
  return std::nullopt;
}

Difference compare_by_name(const ShardedLayout& one, const ShardedLayout& other,
                           bool is_order_free) {
  std::vector<const ShardedTensor*> twins(one.tensors.size());
  for (std::size_t index = 0; index < twins.size(); ++index) {
    twins[one.by_name[index]] = &other.tensors[other.by_name[index]];
  }
  for (std::size_t index = 0; index < twins.size(); ++index) {
    if (const Difference found = compare(one.tensors[index], *twins[index])) return found;
  }
  for (const std::vector<std::size_t>& unit : one.units) {
    const std::size_t home = twins[unit.front()]->unit_number;
    const bool is_kept = unit.size() == other.units[home].size() &&
                         std::all_of(unit.begin(), unit.end(), [&](std::size_t index) {
                           return twins[index]->unit_number == home;
                         });
    for (const std::size_t index : unit) {
      if (!is_kept && one.tensors[index].unit != twins[index]->unit) {
        return {{ShardingFlaw::units, &one.tensors[index], twins[index]}};
      }
    }
  }
  for (std::size_t index = 0; index < twins.size() && !is_order_free; ++index) {
    const ShardedTensor& tensor = one.tensors[index];
    const std::vector<std::size_t>& unit = other.units[twins[index]->unit_number];
    if (tensor.place != twins[index]->place && tensor.place < unit.size()) {
      return {{ShardingFlaw::order, &tensor, &other.tensors[unit[tensor.place]]}};
    }
  }
  return std::nullopt;
}

const ShardedTensor* first_surplus(const ShardedLayout& longer, const ShardedLayout& shorter) {
  const auto is_shared = [&](const ShardedTensor& each) { return shorter.has(each.entry->name); };
  const auto& tensors = longer.tensors;
  const auto named = std::find_if_not(tensors.begin(), tensors.end(), is_shared);
  const bool are_names_alike = std::any_of(tensors.begin(), tensors.end(), is_shared);
  if (are_names_alike && named != tensors.end()) return &*named;
  return &*std::mismatch(shorter.tensors.begin(), shorter.tensors.end(), tensors.begin(),
                         has_same_form)
               .second;
}

Difference compare_by_position(const ShardedLayout& one, const ShardedLayout& other) {
  const std::size_t size = one.tensors.size();
  if (size > other.tensors.size()) return {{ShardingFlaw::count, first_surplus(one, other)}};
  if (size < other.tensors.size()) {
    return {{ShardingFlaw::count, nullptr, first_surplus(other, one)}};
  }
  for (std::size_t index = 0; index < size; ++index) {
    if (const Difference found = compare(one.tensors[index], other.tensors[index])) return found;
  }
  for (std::size_t index = 0; index < size; ++index) {
    if (one.tensors[index].unit_number != other.tensors[index].unit_number) {
      return {{ShardingFlaw::units, &one.tensors[index], &other.tensors[index]}};
    }
  }
  return std::nullopt;
}

}  // namespace

ShardedLayout::ShardedLayout(const Catalog& catalog, const Layout& layout)
    : by_name(layout.entries.size()) {
  std::map<std::string_view, std::size_t> unit_numbers;
  for (const LayoutEntry& entry : layout.entries) {
    const std::string_view text = catalog[entry.placement].value;
    const std::size_t mark = text.find(kUnitMark);
    const std::string_view unit =
        mark == std::string_view::npos ? std::string_view() : text.substr(mark + kUnitMark.size());
    const std::size_t number = unit_numbers.try_emplace(unit, units.size()).first->second;
    if (number == units.size()) units.emplace_back();
    tensors.push_back(
        {&entry, &catalog[entry.tensor], text.substr(0, mark), unit, number, units[number].size()});
    units[number].push_back(tensors.size() - 1);
    must_agree |= entry.is_replicated;
  }
  std::iota(by_name.begin(), by_name.end(), 0);
  std::stable_sort(by_name.begin(), by_name.end(), [&](std::size_t one, std::size_t other) {
    return layout.entries[one].name < layout.entries[other].name;
  });
  for (const std::size_t index : by_name) names.push_back(layout.entries[index].name);
}

bool ShardedLayout::has(Ref<Text> name) const {
  return std::binary_search(names.begin(), names.end(), name);
}

bool has_same_form(const ShardedTensor& one, const ShardedTensor& other) {
  return one.whole->shape == other.whole->shape && one.whole->type == other.whole->type &&
         one.entry->requires_grad == other.entry->requires_grad;
}

std::optional<ShardingDifference> first_difference(const ShardedLayout& one,
                                                   const ShardedLayout& other, bool is_order_free) {
  if (&one == &other) return std::nullopt;
  return one.names == other.names ? compare_by_name(one, other, is_order_free)
                                  : compare_by_position(one, other);
}

}  // namespace ranktape
