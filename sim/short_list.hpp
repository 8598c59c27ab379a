// A list that allocates only once it has outgrown its own room.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace ranktape::sim {

template <class T, std::uint32_t kRoom>
class ShortList {
 public:
  T* begin() { return size_ > kRoom ? spilled_->data() : own_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return size_ > kRoom ? spilled_->data() : own_.data(); }
  const T* end() const { return begin() + size_; }
  const T& front() const { return *begin(); }
  std::uint32_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void push_back(T item) {
    if (size_ < kRoom) {
      own_[size_] = item;
    } else {
      spill(item);
    }
    ++size_;
  }
  // Keeps what was allocated.
  void clear() { size_ = 0; }
  template <class Test>
  void erase_if(const Test& test) {
    const auto kept = static_cast<std::uint32_t>(std::remove_if(begin(), end(), test) - begin());
    if (size_ > kRoom) {
      spilled_->resize(kept);
      std::copy_n(spilled_->begin(), std::min(kept, kRoom), own_.begin());
    }
    size_ = kept;
  }

 private:
  void spill(T item) {
    if (!spilled_) spilled_ = std::make_unique<std::vector<T>>();
    if (size_ == kRoom) spilled_->assign(own_.begin(), own_.end());
    spilled_->push_back(item);
  }

  std::uint32_t size_ = 0;
  std::array<T, kRoom> own_{};
  std::unique_ptr<std::vector<T>> spilled_;  // holds all of the items while they exceed the room
};

}  // namespace ranktape::sim
