// A queue that costs nothing while it is empty. A std::deque takes 600 bytes, on every rank.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ranktape::sim {

template <class T>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  std::uint32_t size() const { return size_; }
  const T& operator[](std::size_t index) const { return items_[place_of(index)]; }
  const T& front() const { return items_[first_]; }
  const T& back() const { return (*this)[size_ - 1]; }

  void push_back(T item) {
    if (size_ == items_.size()) grow();
    items_[place_of(size_++)] = item;
  }
  void pop_front() {
    first_ = place_of(1);
    --size_;
  }

 private:
  std::size_t place_of(std::size_t index) const { return (first_ + index) & (items_.size() - 1); }

  [[gnu::noinline]] void grow() {
    std::rotate(items_.begin(), items_.begin() + first_, items_.end());
    first_ = 0;
    items_.resize(std::max<std::size_t>(2 * items_.size(), 2));
  }

  std::vector<T> items_;  // as many as a power of 2
  std::uint32_t first_ = 0;
  std::uint32_t size_ = 0;
};

}  // namespace ranktape::sim
