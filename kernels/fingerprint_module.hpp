// fingerprint.cu, in the form that CUDA's driver loads.
#pragma once

namespace ranktape::kernels {

// PTX that any driver from CUDA 12.0 compiles, for any GPU from Volta.
const char* fingerprint_ptx();

// (uint64_t* sums, uint32_t count), as one block. Zeroes the sums.
inline constexpr const char* kClearKernel = "ranktape_clear";

// (RegionBatch batch, uint64_t* sums). Adds each region's word terms to its sum.
inline constexpr const char* kSumKernel = "ranktape_sum";

// (const uint64_t* sums, uint32_t count, uint64_t* results), as one block. Copies the sums to
// mapped host memory, and then sets results[count] to 1.
inline constexpr const char* kPublishKernel = "ranktape_publish";

}  // namespace ranktape::kernels
