// The hashes that tapes, keys and digests use. They are the same on every platform.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ranktape {

// XXH3, 64 bits.
std::uint64_t hash_bytes(const void* data, std::size_t size, std::uint64_t seed = 0);

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(text.data(), text.size(), seed);
}

// Folds one more number into a hash, with SplitMix64's finaliser. Order matters.
constexpr std::uint64_t hash_mix(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t bits = hash * 0xd1342543de82ef95 + value + 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

template <class... Values>
constexpr std::uint64_t hash_of(Values... values) {
  std::uint64_t hash = 0;
  ((hash = hash_mix(hash, static_cast<std::uint64_t>(values))), ...);
  return hash;
}

}  // namespace ranktape
