// An ordered map for the few small numbers that a process uses again and again.
#pragma once

#include <array>
#include <cstddef>
#include <map>

namespace ranktape::sim {

// As in std::map, values never move.
template <class Key, class Value, std::size_t kLines = 4>
class CachedMap {
 public:
  CachedMap() = default;
  CachedMap(const CachedMap&) = delete;
  CachedMap& operator=(const CachedMap&) = delete;
  CachedMap(CachedMap&&) noexcept = default;
  CachedMap& operator=(CachedMap&&) noexcept = default;

  Value& operator[](Key key) {
    const Line& line = line_of(key);
    return line.key == key && line.value != nullptr ? *line.value : fetch(key);
  }

  // Null if there is none.
  Value* find(Key key) {
    const Line& line = line_of(key);
    if (line.key == key && line.value != nullptr) return line.value;
    return all_.contains(key) ? &fetch(key) : nullptr;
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

  [[gnu::noinline]] Value& fetch(Key key) {
    Value& value = all_[key];
    line_of(key) = {key, &value};
    return value;
  }

  std::array<Line, kLines> lines_{};
  std::map<Key, Value> all_;
};

}  // namespace ranktape::sim
