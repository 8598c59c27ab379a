// The device's side of a replay. replay_module.hpp says how to launch these.
#include "kernels/pacing.hpp"
#include "kernels/payload.hpp"

using namespace ranktape::kernels;

namespace {

__device__ std::uint64_t own_thread() {
  return std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ std::uint64_t all_threads() { return std::uint64_t{gridDim.x} * blockDim.x; }
__device__ unsigned long long* cell(std::uint64_t& field) {
  return reinterpret_cast<unsigned long long*>(&field);
}

}  // namespace

extern "C" __global__ void ranktape_fill(const __grid_constant__ Fill fill) {
  fill_share(fill, own_thread(), all_threads());
}

extern "C" __global__ void ranktape_verify(const __grid_constant__ Verify verify) {
  constexpr unsigned kLanes = 32;
  const Tally share = verify_share(verify, own_thread(), all_threads());
  unsigned long long digest = share.digest;
  for (unsigned distance = kLanes / 2; distance > 0; distance /= 2) {
    digest += __shfl_down_sync(~0U, digest, distance);
  }
  if (threadIdx.x % kLanes == 0 && digest != 0) atomicAdd(cell(verify.tally->digest), digest);
  if (share.wrong == 0) return;
  atomicAdd(cell(verify.tally->wrong), share.wrong);
  atomicMin(cell(verify.tally->first_wrong), share.first_wrong);
}

extern "C" __global__ void ranktape_delay(const __grid_constant__ Delay delay) { hold(delay); }

extern "C" __global__ void ranktape_gate(const __grid_constant__ Gate gate) { hold(gate); }
