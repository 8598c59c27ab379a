// What one group holds of a sharded model, and where two ranks' accounts of that differ.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "traces/catalog.hpp"

namespace ranktape {

struct ShardedTensor {
  const LayoutEntry* entry = nullptr;
  const Tensor* whole = nullptr;
  std::string_view placement;  // empty if not known
  std::string_view unit;       // empty outside FSDP
  std::size_t unit_number = 0;
  std::size_t place = 0;  // within its unit
};

struct ShardedLayout {
  ShardedLayout(const Catalog& catalog, const Layout& layout);

  std::vector<ShardedTensor> tensors;
  std::vector<std::size_t> by_name;             // indexes of `tensors`
  std::vector<Ref<Text>> names;                 // in that order
  std::vector<std::vector<std::size_t>> units;  // indexes of `tensors`
  // Otherwise the model was only built, and may never communicate.
  bool must_agree = false;

  bool has(Ref<Text> name) const;
};

enum class ShardingFlaw : std::uint8_t {
  form,
  count,
  placement,
  units,
  order,
  turn,  // both ranks have both parts of the model, and communicate them in another order
};

struct ShardingDifference {
  ShardingFlaw flaw = ShardingFlaw::form;
  const ShardedTensor* one = nullptr;  // null if that side has nothing there
  const ShardedTensor* other = nullptr;
};

bool has_same_form(const ShardedTensor& one, const ShardedTensor& other);

// Other names alone are no difference, and neither is the order of whole units.
std::optional<ShardingDifference> first_difference(const ShardedLayout& one,
                                                   const ShardedLayout& other, bool is_order_free);

}  // namespace ranktape
