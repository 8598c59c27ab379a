// Numbers distinct values in the order in which they are first seen.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace ranktape {

template <class T>
class Numbering {
 public:
  std::int32_t operator()(const T& value) {
    const auto [found, is_new] = numbers_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    return found->second;
  }

  const std::vector<T>& values() const { return values_; }

 private:
  std::map<T, std::int32_t> numbers_;
  std::vector<T> values_;
};

}  // namespace ranktape
