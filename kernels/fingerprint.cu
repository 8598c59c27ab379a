// The device's side of fingerprints. fingerprint_module.hpp says how to launch these.
#include "kernels/fingerprint_grid.hpp"

using namespace ranktape::kernels;

// A kernel, since a memset may wait for other streams (G12).
extern "C" __global__ void ranktape_clear(std::uint64_t* sums, std::uint32_t count) {
  for (std::uint32_t index = threadIdx.x; index < count; index += blockDim.x) sums[index] = 0;
}

extern "C" __global__ void __launch_bounds__(kThreadsPerBlock)
    ranktape_sum(const __grid_constant__ RegionBatch batch, std::uint64_t* sums) {
  const GridPlace place{blockIdx.x, gridDim.x, threadIdx.x, blockDim.x};
  sum_share(batch, place, [sums](std::uint32_t region, unsigned long long sum) {
    constexpr unsigned kLanes = 32;
    for (unsigned distance = kLanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_down_sync(~0U, sum, distance);
    }
    if (threadIdx.x % kLanes == 0 && sum != 0) {
      atomicAdd(reinterpret_cast<unsigned long long*>(sums + region), sum);
    }
  });
}

extern "C" __global__ void ranktape_publish(const std::uint64_t* sums, std::uint32_t count,
                                            volatile std::uint64_t* results) {
  for (std::uint32_t index = threadIdx.x; index < count; index += blockDim.x) {
    results[index] = sums[index];
  }
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    results[count] = 1;
  }
}
