#include "traces/import/tree.hpp"

#include <algorithm>

namespace ranktape::imports {

Value Tree::find(Value map, std::string_view key) const {
  const std::span<const Value> pairs = this->map(map);
  for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) {
    if (text(pairs[at]) == key) return pairs[at + 1];
  }
  return {};
}

void Tree::grow() { items_.resize(item_count_ + item_count_ / 2); }

// Python's pickler fills a list a thousand items at a time, or one by one.
void Tree::extend(Container& container, std::span<const Value> items) {
  const std::size_t size = container.size + items.size();
  if (size > container.capacity) {
    const std::size_t begin = claim(2 * size);
    std::copy_n(items_.data() + container.begin, container.size, items_.data() + begin);
    container.begin = begin;
    container.capacity = 2 * size;
  }
  std::copy(items.begin(), items.end(), items_.data() + container.begin + container.size);
  container.size = size;
}

}  // namespace ranktape::imports
