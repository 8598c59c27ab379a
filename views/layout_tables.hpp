// The models that a finding is about, side by side.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct LayoutTable {
  // Name, dtype, shape, strides, and whatever else is compared.
  using Entry = std::array<std::string, 5>;

  struct Side {
    std::string title;  // "ranks 1-3"
    bool is_culprit = false;
    std::vector<Entry> entries;  // in the model's order
  };

  std::string wrapper;
  std::vector<Side> sides;  // two or more; the others are held against the first
  Ranks left_out;           // where there are too many sides
};

std::vector<LayoutTable> layout_tables_of(const Evidence& evidence, const Report& report);

}  // namespace ranktape
