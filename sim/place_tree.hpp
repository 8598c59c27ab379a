// A number for each enabled step, in their order, among which the highest is found at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ranktape::sim {

class PlaceTree {
 public:
  void push_back(std::uint64_t number) {
    if (size_ == width_) widen();
    set(size_++, number);
  }
  // The last moves to its place.
  void remove(std::size_t index) {
    if (index != --size_) set(index, nodes_[width_ + size_]);
    set(size_, 0);
  }
  void set(std::size_t index, std::uint64_t number) {
    for (std::size_t node = width_ + index; node > 0 && nodes_[node] != number; node /= 2) {
      nodes_[node] = number;
      number = std::max(number, nodes_[node ^ 1U]);
    }
  }

  std::uint64_t highest() const { return nodes_[1]; }  // 0 if there is none
  // The first that holds the highest number, going from `index` on and then round the end.
  std::size_t next_highest(std::size_t index) const {
    if (highest() == 0) return index;
    std::size_t node = index == 0 ? 1 : width_ + index;
    while (nodes_[node] != highest()) {
      while (node % 2 == 1) node /= 2;  // past the right edge, this leaves 0
      ++node;
    }
    while (node < width_) node = 2 * node + (nodes_[2 * node] == highest() ? 0 : 1);
    return node - width_;
  }

 private:
  void widen() {
    std::vector<std::uint64_t> wider(4 * width_);
    std::copy_n(nodes_.data() + width_, width_, wider.data() + 2 * width_);
    width_ *= 2;
    for (std::size_t node = width_; node-- > 1;) {
      wider[node] = std::max(wider[2 * node], wider[2 * node + 1]);
    }
    nodes_ = std::move(wider);
  }

  // Node n is the higher of nodes 2n and 2n + 1, and the numbers begin at `width_`.
  std::vector<std::uint64_t> nodes_ = {0, 0};
  std::size_t width_ = 1;
  std::size_t size_ = 0;
};

}  // namespace ranktape::sim
