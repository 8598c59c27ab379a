// A key spells out all that an answer of the Python code depends on, so the answer can be kept.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "python.hpp"

namespace ranktape {

using Key = std::vector<std::uint64_t>;

// An empty key, with the memory of an earlier one. Python may run while it is being filled.
struct Scratch {
  Scratch() { key.clear(); }
  ~Scratch() { spare = std::move(key); }

  static inline Key& spare = *new Key;
  Key key = std::move(spare);
};

struct KeyHash {
  std::size_t operator()(const Key& key) const {
    std::uint64_t sum = 0;
    std::uint64_t factor = 0x9e3779b97f4a7c15;
    for (const std::uint64_t word : key) sum += word * (factor += 0xbb67ae8584caa73a);
    return sum ^ (sum >> 32U);
  }
};

template <class Answer>
class Answers {
 public:
  // Good until Python next runs.
  const Answer* find(const Key& key) const {
    const auto found = table_.find(key);
    return found == table_.end() ? nullptr : &found->second;
  }

  void keep(Key key, Answer answer) {
    if (table_.size() >= kSizeMax) clear();
    std::swap(table_[std::move(key)], answer);
  }

  // Dropping an answer may run Python, which must find the table whole.
  void clear() { std::exchange(table_, {}); }

 private:
  static constexpr std::size_t kSizeMax = 1 << 14;
  std::unordered_map<Key, Answer, KeyHash> table_;
};

inline void add_address(const void* address, Key& key) {
  key.push_back(reinterpret_cast<std::uintptr_t>(address));
}

// All that form_of in adapter/tensors.py reads.
inline void add_form(const at::Tensor& tensor, Key& key) {
  if (!tensor.defined()) return key.push_back(0);
  const auto byte = [](auto value, unsigned place) {
    return std::uint64_t{static_cast<std::uint8_t>(value)} << (8 * place);
  };
  const bool has_sizes =
      !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  const bool has_strides = has_sizes && tensor.layout() == at::kStrided;
  const at::IntArrayRef sizes = has_sizes ? tensor.sizes() : at::IntArrayRef();
  const at::Device device = tensor.device();
  key.push_back(byte(1 + has_strides, 0) | byte(tensor.scalar_type(), 1) | byte(device.type(), 2) |
                byte(device.index(), 3) | sizes.size() << 32U);
  for (const std::int64_t size : sizes) key.push_back(size);
  if (!has_strides) return;
  for (const std::int64_t stride : tensor.strides()) key.push_back(stride);
}

}  // namespace ranktape
