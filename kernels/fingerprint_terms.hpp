// The definition of a fingerprint, for the host and the device alike (docs/fingerprints.md):
//
//   fingerprint = length_term(bytes) + the sum of word_term(word i, key_of(i)), modulo 2^64
//
// Tapes of different releases are compared, so no constant here may ever change.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define RANKTAPE_ANYWHERE __host__ __device__ __forceinline__
#else
#define RANKTAPE_ANYWHERE inline
#endif

namespace ranktape::kernels {

inline constexpr std::uint64_t kWordBytes = 8;

// The fractions of the golden ratio and of the square roots of 2, 3, 5, 7 and 11.
inline constexpr std::uint64_t kKeyStep = 0x9e3779b97f4a7c15;
inline constexpr std::uint32_t kFirstFactor = 0x6a09e666;
inline constexpr std::uint32_t kSecondFactor = 0xbb67ae86;
inline constexpr std::uint32_t kThirdFactor = 0x3c6ef372;
inline constexpr std::uint32_t kFourthFactor = 0xa54ff53a;
inline constexpr std::uint64_t kLengthKey = 0x510e527fade682d1;

// One to one, as the factor is even: each bit changes by a function of the bits below it. The
// product is of 32 bits by 32, which AVX2 and GPUs both have as one instruction.
RANKTAPE_ANYWHERE std::uint64_t stir(std::uint64_t bits, std::uint32_t factor) {
  return bits ^ (std::uint64_t{static_cast<std::uint32_t>(bits)} * factor);
}

RANKTAPE_ANYWHERE std::uint64_t swap_halves(std::uint64_t bits) {
  return bits << 32U | bits >> 32U;
}

RANKTAPE_ANYWHERE std::uint64_t key_of(std::uint64_t index) { return (index + 1) * kKeyStep; }

// One to one in the word, so a change within one word always changes the sum. With only
// three rounds, changes to the lowest bit of two floats cancel once in 2^25.
RANKTAPE_ANYWHERE std::uint64_t word_term(std::uint64_t word, std::uint64_t key) {
  const std::uint64_t once = stir(word ^ key, kFirstFactor);
  const std::uint64_t twice = stir(swap_halves(once), kSecondFactor);
  const std::uint64_t thrice = stir(swap_halves(twice), kThirdFactor);
  return stir(swap_halves(thrice), kFourthFactor);
}

RANKTAPE_ANYWHERE std::uint64_t length_term(std::uint64_t bytes) {
  return word_term(bytes, kLengthKey);
}

// Little-endian, and padded with zeros where the range ends.
RANKTAPE_ANYWHERE std::uint64_t word_by_bytes(const unsigned char* data, std::uint64_t bytes,
                                              std::uint64_t index) {
  const std::uint64_t first = index * kWordBytes;
  std::uint64_t word = 0;
  for (std::uint64_t byte = 0; byte < kWordBytes && first + byte < bytes; ++byte) {
    word |= std::uint64_t{data[first + byte]} << (8 * byte);
  }
  return word;
}

}  // namespace ranktape::kernels
