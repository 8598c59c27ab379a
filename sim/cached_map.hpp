// An ordered map for the few small numbers that a process uses again and again.
#pragma once

#include <array>
#include <cstddef>
#include <map>

namespace ranktape::sim {

// As in std::map, values never move.
template <class Key, class Value>
class CachedMap {
 public:
  CachedMap() = default;
  CachedMap(const CachedMap&) = delete;
  CachedMap& operator=(const CachedMap&) = delete;
  CachedMap(CachedMap&&) noexcept = default;
  CachedMap& operator=(CachedMap&&) noexcept = default;

  Value& operator[](Key key) {
    Value* value = find(key);
    return value != nullptr ? *value : all_[key];
  }

  // Null if there is none.
  Value* find(Key key) {
    Line& line = line_of(key);
    if (line.value != nullptr && line.key == key) return line.value;
    const auto found = all_.find(key);
    if (found == all_.end()) return nullptr;
    line = {key, &found->second};
    return line.value;
  }

  void erase(Key key) {
    line_of(key) = {};
    all_.erase(key);
  }

  const std::map<Key, Value>& all() const { return all_; }

 private:
  struct Line {
    Key key{};
    Value* value = nullptr;
  };

  Line& line_of(Key key) { return lines_[static_cast<std::size_t>(key) % lines_.size()]; }

  std::array<Line, 4> lines_{};
  std::map<Key, Value> all_;
};

}  // namespace ranktape::sim
