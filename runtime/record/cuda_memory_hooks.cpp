// The calls that free memory, and the allocations that decide whether a free can wait (G12).
#include <cstdint>
#include <mutex>
#include <unordered_set>

#include "runtime/record/graphs.hpp"
#include "runtime/record/lifetimes.hpp"
#include "runtime/record/native_caller.hpp"

namespace ranktape::hooks {
namespace {

struct PooledBlocks {
  std::mutex mutex;
  std::unordered_set<const void*> addresses;
};

void observe_pooled_allocation(CudaHook& hook, void* const* address) {
  hook.on_return([address](Result result) {
    if (result != Result::success) return;
    auto& blocks = per_process<PooledBlocks>();
    const std::lock_guard lock(blocks.mutex);
    blocks.addresses.insert(*address);
  });
}

bool forget_if_pooled(const void* address) {
  auto& blocks = per_process<PooledBlocks>();
  const std::lock_guard lock(blocks.mutex);
  return blocks.addresses.erase(address) != 0;
}

void observe_ordered_free(CudaHook& hook, const void* address, cudaStream_t stream) {
  forget_if_pooled(address);
  graphs::write_or_capture(hook, stream, WorkKind::free);
}

// To free null is the usual way to start CUDA, and waits for nothing.
void observe_free(CudaHook& hook, void* address) {
  if (address == nullptr) return;
  auto device = hook.cuda().describe(address).device;
  if (!device) device = hook.cuda().device();
  if (forget_if_pooled(address)) {
    // Nor does this wait, so it takes its turn in a stream that holds nothing else.
    Stream own;
    own.device = device.value_or(0);
    const StreamId id = streams().number(hook.provider(), own);
    hook.write(Work{id, WorkKind::free});
    hook.write(StreamDestroy{id});
    return;
  }
  hook.write(Free{device.value_or(0), reinterpret_cast<std::uintptr_t>(address),
                  native_caller(hook.caller())});
  hook.may_block();
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_HOOK(cudaFree, (void* address), (address),
    observe_free(hook, address))
RANKTAPE_CUDA_HOOK(cudaFreeHost, (void* address), (address),
    observe_free(hook, address))

RANKTAPE_CUDA_TWIN_HOOKS(cudaMallocAsync, _ptsz,
    (void** address, size_t bytes, cudaStream_t stream), (address, bytes, stream),
    observe_pooled_allocation(hook, address))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMallocFromPoolAsync, _ptsz,
    (void** address, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
    (address, bytes, pool, stream),
    observe_pooled_allocation(hook, address))
RANKTAPE_CUDA_TWIN_HOOKS(cudaFreeAsync, _ptsz, (void* address, cudaStream_t stream),
    (address, stream),
    observe_ordered_free(hook, address, stream))
// clang-format on

}  // namespace ranktape::hooks
