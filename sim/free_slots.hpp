// Hands out the lowest number that is free. What is made together then lies together in memory,
// in whatever order the slots' earlier holders ended.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace ranktape::sim {

class FreeSlots {
 public:
  std::uint32_t take() {
    if (words_[first_word_] == 0) find_word();
    std::uint64_t& word = words_[first_word_];
    const std::uint32_t slot = first_word_ * kBits + std::countr_zero(word);
    word &= word - 1;
    ++taken_;
    return slot;
  }
  void give_back(std::uint32_t slot) {
    words_[slot / kBits] |= std::uint64_t{1} << (slot % kBits);
    first_word_ = std::min(first_word_, slot / kBits);
    open_groups_[slot / kBits / kBits] = 1;
    --taken_;
  }
  std::uint32_t taken() const { return taken_; }

 private:
  static constexpr std::uint32_t kBits = 64;
  static constexpr std::uint64_t kAllFree = ~std::uint64_t{0};

  [[gnu::noinline]] void find_word() {
    while (words_[first_word_] == 0) {
      if (++first_word_ % kBits != 0) continue;
      const auto full = open_groups_.begin() + first_word_ / kBits - 1;
      *full = 0;
      first_word_ = (std::find(full, open_groups_.end(), 1) - open_groups_.begin()) * kBits;
      if (first_word_ < words_.size()) continue;
      words_.resize(words_.size() + kBits, kAllFree);
      open_groups_.push_back(1);
    }
  }

  std::vector<std::uint64_t> words_ = std::vector(kBits, kAllFree);  // a bit for each free slot
  std::vector<std::uint8_t> open_groups_ = {1};  // of 64 words: 0 if none has a free slot
  std::uint32_t first_word_ = 0;                 // none before it has a free slot
  std::uint32_t taken_ = 0;
};

}  // namespace ranktape::sim
