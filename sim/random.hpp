// Our own integer generator, so that a seed means the same on every platform.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "traces/hash.hpp"

namespace ranktape {

class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t next() { return hash_of(seed_, count_++); }

  // From 0 up to, but without, `bound`. The bias is below bound / 2^64.
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

 private:
  std::uint64_t seed_;
  std::uint64_t count_ = 0;
};

}  // namespace ranktape
