// Plain data, as a pickle or a JSON text holds it. One tree serves many files in turn.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ranktape::imports {

struct Value {
  enum class Kind : std::uint64_t { none, integer, text, list, map, other };

  Kind kind = Kind::none;
  std::int64_t number = 0;  // an integer, a truth value, or the index of a text, list or map
};

class Tree {
 public:
  void clear() {
    texts_.clear();
    containers_.clear();
    item_count_ = 0;
  }

  // The text must outlive its use.
  Value add_text(std::string_view text) {
    texts_.push_back(text);
    return {Value::Kind::text, std::ssize(texts_) - 1};
  }

  Value add_container(Value::Kind kind, std::size_t offset = 0) {
    containers_.emplace_back().offset = offset;
    return {kind, std::ssize(containers_) - 1};
  }

  // `items` must not lie in this tree. A map takes keys and values in turns.
  void append(Value container, std::span<const Value> items) {
    Container& own = containers_[container.number];
    if (own.size != 0) return extend(own, items);
    own.begin = claim(items.size());
    own.size = own.capacity = items.size();
    // Most lists have one item, for which a call of memcpy is slow.
    if (items.size() == 1) {
      items_[own.begin] = items.front();
    } else if (!items.empty()) {
      std::copy(items.begin(), items.end(), items_.data() + own.begin);
    }
  }

  // Empty for a value of another kind.
  std::string_view text(Value value) const {
    return value.kind == Value::Kind::text ? texts_[value.number] : "";
  }
  std::span<const Value> list(Value value) const { return items(value, Value::Kind::list); }
  std::span<const Value> map(Value value) const { return items(value, Value::Kind::map); }
  // None if the key is absent.
  Value find(Value map, std::string_view key) const;

  // Where a list or map stands in its file; 0 if that is not known.
  std::size_t offset_of(Value value) const {
    const bool is_container = value.kind == Value::Kind::list || value.kind == Value::Kind::map;
    return is_container ? containers_[value.number].offset : 0;
  }

  std::size_t text_count() const { return texts_.size(); }
  std::size_t container_count() const { return containers_.size(); }
  std::size_t size() const { return texts_.size() + containers_.size() + item_count_; }

 private:
  struct Container {
    std::uint32_t begin = 0;
    std::uint32_t size = 0;
    std::uint32_t capacity = 0;
    std::uint32_t offset = 0;
  };

  std::span<const Value> items(Value value, Value::Kind kind) const {
    if (value.kind != kind) return {};
    const Container& own = containers_[value.number];
    return {items_.data() + own.begin, own.size};
  }
  // Where this many more items begin.
  std::size_t claim(std::size_t count) {
    item_count_ += count;
    if (item_count_ > items_.size()) grow();
    return item_count_ - count;
  }
  void grow();
  void extend(Container& container, std::span<const Value> items);

  std::vector<std::string_view> texts_;
  std::vector<Container> containers_;
  std::vector<Value> items_;  // with room to spare
  std::size_t item_count_ = 0;
};

}  // namespace ranktape::imports
