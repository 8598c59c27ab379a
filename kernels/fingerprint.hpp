// Fingerprints of host memory. They equal those that fingerprint.cu takes of device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ranktape::kernels {

// The range needs no alignment, and nothing outside it is read.
std::uint64_t fingerprint(const void* data, std::size_t bytes);

struct FingerprintTarget {
  const char* name;
  std::uint64_t (*fingerprint)(const void* data, std::size_t bytes);
};

// The versions that this processor can run. `fingerprint` uses the first.
std::vector<FingerprintTarget> fingerprint_targets();

}  // namespace ranktape::kernels
