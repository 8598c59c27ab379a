#include "runtime/virtual/rank/pools.hpp"

#include <algorithm>
#include <utility>

#include "runtime/virtual/ordering.hpp"
#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"

namespace ranktape::ordering {

struct Pool {
  int device = 0;
  bool is_default = false;
  std::uint64_t used_bytes = 0;
  std::map<cudaMemPoolAttr, std::uint64_t> attributes{
      {cudaMemPoolReuseFollowEventDependencies, 1},
      {cudaMemPoolReuseAllowOpportunistic, 1},
      {cudaMemPoolReuseAllowInternalDependencies, 1},
      {cudaMemPoolAttrReleaseThreshold, 0},
      {cudaMemPoolAttrReservedMemHigh, 0},
      {cudaMemPoolAttrUsedMemHigh, 0}};
};

// Its last holder lets go under the context's lock.
struct PoolBlock {
  PoolBlock(Context& owner, std::shared_ptr<Pool> source, void* start, std::size_t size)
      : context(owner), pool(std::move(source)), address(start), bytes(size) {
    pool->used_bytes += bytes;
    for (const auto high : {cudaMemPoolAttrReservedMemHigh, cudaMemPoolAttrUsedMemHigh}) {
      pool->attributes[high] = std::max(pool->attributes[high], pool->used_bytes);
    }
  }
  ~PoolBlock() {
    pool->used_bytes -= bytes;
    if (address != nullptr) context.unused_blocks.push_back(address);
  }
  PoolBlock(const PoolBlock&) = delete;
  PoolBlock& operator=(const PoolBlock&) = delete;

  Context& context;
  std::shared_ptr<Pool> pool;
  void* address;
  std::size_t bytes;
};

namespace {

cudaMemPool_t add_pool(Locked& context, int device, bool is_default) {
  auto pool = std::make_shared<Pool>(Pool{device, is_default});
  auto* const handle = reinterpret_cast<cudaMemPool_t>(pool.get());
  context->pools.emplace(handle, std::move(pool));
  return handle;
}

std::shared_ptr<Pool> pool_of(Locked& context, cudaMemPool_t handle) {
  const auto found = context->pools.find(handle);
  require(found != context->pools.end());
  return found->second;
}

cudaMemPool_t default_pool(Locked& context, int device) {
  require(device::is_visible(device), cudaErrorInvalidDevice);
  for (const auto& [handle, pool] : context->pools) {
    if (pool->is_default && pool->device == device) return handle;
  }
  return add_pool(context, device, true);
}

cudaMemPool_t current_pool(Locked& context, int device) {
  const auto chosen = context->chosen_pools.find(device);
  return chosen != context->chosen_pools.end() ? chosen->second : default_pool(context, device);
}

void create(Locked& context, cudaMemPool_t* handle, const cudaMemPoolProps* properties) {
  require(handle != nullptr && properties != nullptr);
  if (properties->location.type != cudaMemLocationTypeDevice) {
    throw CudaFailure{device::refuse("cudaMemPoolCreate of host memory", "use cudaMallocHost")};
  }
  require(device::is_visible(properties->location.id), cudaErrorInvalidDevice);
  *handle = add_pool(context, properties->location.id, false);
}

void destroy(Locked& context, cudaMemPool_t handle) {
  require(!pool_of(context, handle)->is_default);
  context->pools.erase(handle);
  std::erase_if(context->chosen_pools, [&](const auto& entry) { return entry.second == handle; });
}

bool is_switch(cudaMemPoolAttr which) { return which < cudaMemPoolAttrReleaseThreshold; }

void get_attribute(const Pool& pool, cudaMemPoolAttr which, void* value) {
  const bool is_current =
      which == cudaMemPoolAttrReservedMemCurrent || which == cudaMemPoolAttrUsedMemCurrent;
  require(value != nullptr && (is_current || pool.attributes.contains(which)));
  if (is_switch(which)) {
    *static_cast<int*>(value) = static_cast<int>(pool.attributes.at(which));
  } else {
    *static_cast<std::uint64_t*>(value) = is_current ? pool.used_bytes : pool.attributes.at(which);
  }
}

void set_attribute(Pool& pool, cudaMemPoolAttr which, const void* value) {
  require(value != nullptr && pool.attributes.contains(which));
  const std::uint64_t number = is_switch(which) ? *static_cast<const int*>(value)
                                                : *static_cast<const std::uint64_t*>(value);
  const bool is_high_mark = which > cudaMemPoolAttrReleaseThreshold;
  require(!is_high_mark || number == 0);
  pool.attributes[which] = is_high_mark ? pool.used_bytes : number;
}

// Other devices have no peer access to give.
void set_access(const Pool& pool, const cudaMemAccessDesc* wishes, std::size_t count) {
  require(wishes != nullptr || count == 0);
  for (std::size_t i = 0; i < count; ++i) {
    require(wishes[i].location.id == pool.device || wishes[i].flags == cudaMemAccessFlagsProtNone,
            cudaErrorInvalidDevice);
  }
}

// A graph's block keeps its address from launch to launch.
void allocate(Locked& context, void** pointer, std::size_t bytes, cudaMemPool_t handle,
              Stream& stream) {
  require(pointer != nullptr);
  *pointer = nullptr;
  auto pool = pool_of(context, handle);
  if (bytes == 0) return;
  void* const address = device::allocate(pool->device, bytes);
  require(address != nullptr, cudaErrorMemoryAllocation);
  const auto block = std::make_shared<PoolBlock>(*context, std::move(pool), address, bytes);
  issue_or_capture(context, stream, [block](Locked& later, Stream& /*lane*/) {
    require(block->address != nullptr);
    later->live_blocks[block->address] = block;
  });
  *pointer = address;
}

void release(Locked& context, void* pointer, Stream& stream) {
  if (pointer == nullptr) return;
  const device::Memory memory = device::classify(pointer);
  require(memory.base == pointer && memory.kind == device::MemoryKind::kDevice);
  if (is_captured(*context, stream)) {
    return issue_or_capture(context, stream, [pointer](Locked& later, Stream& /*lane*/) {
      later->live_blocks.erase(pointer);
    });
  }
  if (context->live_blocks.erase(pointer) == 0) context->unused_blocks.push_back(pointer);
  release_unused_blocks(context);
}

}  // namespace

void release_unused_blocks(Locked& context) {
  const std::vector<void*> blocks = std::exchange(context->unused_blocks, {});
  context.while_unlocked([&] { std::ranges::for_each(blocks, device::release); });
}

void forget_blocks_of(Locked& context, int device) {
  std::erase_if(context->live_blocks, [device](const auto& entry) {
    if (entry.second->pool->device != device) return false;
    entry.second->address = nullptr;
    return true;
  });
  release_unused_blocks(context);
}

// clang-format off
RANKTAPE_CUDA_TWINS(cudaMallocAsync, _ptsz, (void** pointer, size_t bytes, cudaStream_t handle),
    const auto stream = stream_of(context, handle);
    allocate(context, pointer, bytes, current_pool(context, stream->device), *stream))
RANKTAPE_CUDA_TWINS(cudaMallocFromPoolAsync, _ptsz,
    (void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
    allocate(context, pointer, bytes, pool, *stream_of(context, stream)))
RANKTAPE_CUDA_TWINS(cudaFreeAsync, _ptsz, (void* pointer, cudaStream_t stream),
    release(context, pointer, *stream_of(context, stream)))

RANKTAPE_CUDA_ENTRY(cudaDeviceGetDefaultMemPool, (cudaMemPool_t* pool, int ordinal),
    require(pool != nullptr);
    *pool = default_pool(context, ordinal))
RANKTAPE_CUDA_ENTRY(cudaDeviceGetMemPool, (cudaMemPool_t* pool, int ordinal),
    require(pool != nullptr);
    *pool = current_pool(context, ordinal))
RANKTAPE_CUDA_ENTRY(cudaDeviceSetMemPool, (int ordinal, cudaMemPool_t pool),
    require(pool_of(context, pool)->device == ordinal);
    context->chosen_pools[ordinal] = pool)
RANKTAPE_CUDA_ENTRY(cudaMemPoolCreate, (cudaMemPool_t* pool, const cudaMemPoolProps* properties),
    create(context, pool, properties))
RANKTAPE_CUDA_ENTRY(cudaMemPoolDestroy, (cudaMemPool_t pool), destroy(context, pool))
RANKTAPE_CUDA_ENTRY(cudaMemPoolGetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr which, void* value),
    get_attribute(*pool_of(context, pool), which, value))
RANKTAPE_CUDA_ENTRY(cudaMemPoolSetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr which, void* value),
    set_attribute(*pool_of(context, pool), which, value))
RANKTAPE_CUDA_ENTRY(cudaMemPoolSetAccess, (cudaMemPool_t pool, const cudaMemAccessDesc* wishes, size_t count),
    set_access(*pool_of(context, pool), wishes, count))
RANKTAPE_CUDA_ENTRY(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t), pool_of(context, pool))
// clang-format on

}  // namespace ranktape::ordering

bool ranktape::free_if_from_pool(void* pointer) {
  ordering::Locked context;
  if (context->live_blocks.erase(pointer) == 0) return false;
  ordering::release_unused_blocks(context);
  return true;
}
