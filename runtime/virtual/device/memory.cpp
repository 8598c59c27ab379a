// Device, managed and pinned memory. All of it is host memory, and a table says which is which.
#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/device/inventory.hpp"
#include "runtime/virtual/ordering.hpp"

namespace ranktape::device {
namespace {

// Which call gave a block, and so which call may take it back.
enum class Origin { kMalloc, kHostAlloc, kHostRegister };

struct Block {
  Memory memory;
  Origin origin;
};

struct Heap {
  std::map<std::uintptr_t, Block> blocks;
  std::map<int, std::size_t> used_bytes;

  // Some block that overlaps the range.
  const Block* find(const void* pointer, std::size_t size) const {
    const auto start = reinterpret_cast<std::uintptr_t>(pointer);
    auto candidate = blocks.upper_bound(start + size - 1);
    if (candidate == blocks.begin()) return nullptr;
    --candidate;
    return start < candidate->first + candidate->second.memory.size ? &candidate->second : nullptr;
  }

  void add(const Block& block) {
    blocks.emplace(reinterpret_cast<std::uintptr_t>(block.memory.base), block);
    if (block.memory.kind == MemoryKind::kDevice) {
      used_bytes[block.memory.device] += block.memory.size;
    }
  }

  std::optional<Memory> remove(const void* pointer, Origin origin) {
    const auto found = blocks.find(reinterpret_cast<std::uintptr_t>(pointer));
    if (found == blocks.end() || found->second.origin != origin) return std::nullopt;
    const Memory memory = found->second.memory;
    if (memory.kind == MemoryKind::kDevice) used_bytes[memory.device] -= memory.size;
    blocks.erase(found);
    return memory;
  }
};

// Pages cost nothing until they are touched, so many large devices fit on a small machine.
void* map_block(MemoryKind kind, int device, std::size_t size) {
  create_context(device);
  const Guarded<Heap> heap;
  if (kind == MemoryKind::kDevice && size > kMemoryBytes - heap->used_bytes[device]) return nullptr;
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  constexpr std::size_t kLargeBytes = std::size_t{32} << 20U;
  if (size >= kLargeBytes) madvise(base, size, MADV_HUGEPAGE);
  if (kind == MemoryKind::kDevice && is_hostile()) {
    base = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(base) | kDeviceOnlyBit);
  }
  heap->add({{kind, device, static_cast<std::byte*>(base), size},
             kind == MemoryKind::kPinned ? Origin::kHostAlloc : Origin::kMalloc});
  return base;
}

bool unmap_block(void* pointer, Origin origin) {
  const std::optional<Memory> memory = Guarded<Heap>()->remove(pointer, origin);
  if (!memory) return false;
  unmap_after_work(memory->size, [block = *memory] { munmap(host_view(block.base), block.size); });
  return true;
}

cudaError_t allocate_for_job(const char* call, MemoryKind kind, void** pointer, std::size_t size) {
  if (pointer == nullptr) return report(cudaErrorInvalidValue);
  *pointer = nullptr;
  if (const cudaError_t error = check_visible(current())) return error;
  if (size == 0) return cudaSuccess;
  if (const cudaError_t error = check_captures()) return error;
  if (const cudaError_t error = wait_if_hostile(current(), call)) return error;
  *pointer = map_block(kind, current(), size);
  return *pointer == nullptr ? report(cudaErrorMemoryAllocation) : cudaSuccess;
}

cudaError_t free_for_job(void* pointer, Origin origin) {
  if (pointer == nullptr) return set_current(current());  // the idiom for creating a context
  const Memory memory = classify(pointer);
  if (memory.base != pointer) return report(cudaErrorInvalidValue);
  if (const cudaError_t error = check_captures()) return error;
  if (origin == Origin::kMalloc && free_if_from_pool(pointer)) return cudaSuccess;  // G12
  wait_before_free(memory.device);
  return unmap_block(pointer, origin) ? cudaSuccess : report(cudaErrorInvalidValue);
}

cudaMemoryType memory_type(MemoryKind kind) {
  switch (kind) {
    case MemoryKind::kPinned: return cudaMemoryTypeHost;
    case MemoryKind::kDevice: return cudaMemoryTypeDevice;
    case MemoryKind::kManaged: return cudaMemoryTypeManaged;
    case MemoryKind::kPageable: break;
  }
  return cudaMemoryTypeUnregistered;
}

}  // namespace

Memory classify(const void* pointer) {
  const Guarded<Heap> heap;
  const Block* block = heap->find(pointer, 1);
  return block == nullptr ? Memory{} : block->memory;
}

void* allocate(int device, std::size_t size) {
  return map_block(MemoryKind::kDevice, device, size);
}

bool release(void* pointer) { return unmap_block(pointer, Origin::kMalloc); }

void release_all(int device) {
  std::vector<Block> blocks;
  {
    const Guarded<Heap> heap;
    for (const auto& [address, block] : heap->blocks) {
      if (block.memory.device == device) blocks.push_back(block);
    }
  }
  for (const auto& [memory, origin] : blocks) {
    if (origin == Origin::kHostRegister) {
      Guarded<Heap>()->remove(memory.base, origin);
    } else {
      unmap_block(memory.base, origin);
    }
  }
}

std::size_t free_bytes(int device) { return kMemoryBytes - Guarded<Heap>()->used_bytes[device]; }

// For NVML, which numbers GPUs physically. It must not be what fixes the visible ones.
RANKTAPE_DEVICE_API std::size_t ranktape_virtual_used_bytes(int gpu) {
  const std::map<int, std::size_t> used = Guarded<Heap>()->used_bytes;
  for (const auto& [device, bytes] : used) {
    if (physical(device) == gpu) return bytes;
  }
  return 0;
}

RANKTAPE_DEVICE_API cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  return allocate_for_job(__func__, MemoryKind::kDevice, pointer, size);
}

RANKTAPE_DEVICE_API cudaError_t cudaMallocPitch(void** pointer, std::size_t* pitch,
                                                std::size_t width, std::size_t rows) {
  constexpr std::size_t kAlignment = 512;
  if (pitch == nullptr) return report(cudaErrorInvalidValue);
  if (width > kMemoryBytes || (width != 0 && rows > kMemoryBytes / width)) {
    return report(cudaErrorMemoryAllocation);
  }
  *pitch = (width + kAlignment - 1) / kAlignment * kAlignment;
  return allocate_for_job(__func__, MemoryKind::kDevice, pointer, *pitch * rows);
}

RANKTAPE_DEVICE_API cudaError_t cudaMallocManaged(void** pointer, std::size_t size,
                                                  unsigned /*flags*/) {
  return allocate_for_job(__func__, MemoryKind::kManaged, pointer, size);
}

RANKTAPE_DEVICE_API cudaError_t cudaMallocHost(void** pointer, std::size_t size) {
  return allocate_for_job(__func__, MemoryKind::kPinned, pointer, size);
}

RANKTAPE_DEVICE_API cudaError_t cudaHostAlloc(void** pointer, std::size_t size,
                                              unsigned /*flags*/) {
  return allocate_for_job(__func__, MemoryKind::kPinned, pointer, size);
}

RANKTAPE_DEVICE_API cudaError_t cudaFree(void* pointer) {
  return free_for_job(pointer, Origin::kMalloc);
}

RANKTAPE_DEVICE_API cudaError_t cudaFreeHost(void* pointer) {
  return free_for_job(pointer, Origin::kHostAlloc);
}

RANKTAPE_DEVICE_API cudaError_t cudaHostRegister(void* pointer, std::size_t size,
                                                 unsigned /*flags*/) {
  if (pointer == nullptr || size == 0) return report(cudaErrorInvalidValue);
  if (const cudaError_t error = check_visible(current())) return error;
  if (const cudaError_t error = wait_if_hostile(current(), __func__)) return error;
  const Guarded<Heap> heap;
  if (heap->find(pointer, size) != nullptr) return report(cudaErrorHostMemoryAlreadyRegistered);
  heap->add({{MemoryKind::kPinned, current(), static_cast<std::byte*>(pointer), size},
             Origin::kHostRegister});
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t cudaHostUnregister(void* pointer) {
  const bool was_registered = Guarded<Heap>()->remove(pointer, Origin::kHostRegister).has_value();
  return was_registered ? cudaSuccess : report(cudaErrorHostMemoryNotRegistered);
}

RANKTAPE_DEVICE_API cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host,
                                                         unsigned /*flags*/) {
  if (on_device == nullptr || classify(on_host).kind != MemoryKind::kPinned) {
    return report(cudaErrorInvalidValue);
  }
  *on_device = on_host;
  return cudaSuccess;
}

// Hints on where managed memory should lie, which here has one place. Their later parameters differ
// between CUDA's versions (I1).
#define HINT(name)                                                                 \
  RANKTAPE_DEVICE_API cudaError_t hint_##name(const void* pointer) __asm__(#name); \
  cudaError_t hint_##name(const void* pointer) {                                   \
    const bool is_managed = classify(pointer).kind == MemoryKind::kManaged;        \
    return is_managed ? cudaSuccess : report(cudaErrorInvalidValue);               \
  }
HINT(cudaMemAdvise)
HINT(cudaMemAdvise_v2)
HINT(cudaMemPrefetchAsync)
HINT(cudaMemPrefetchAsync_ptsz)
HINT(cudaMemPrefetchAsync_v2)
HINT(cudaMemPrefetchAsync_v2_ptsz)
#undef HINT

RANKTAPE_DEVICE_API cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  if (const cudaError_t error = check_visible(current())) return error;
  if (free != nullptr) *free = free_bytes(current());
  if (total != nullptr) *total = kMemoryBytes;
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes,
                                                         const void* pointer) {
  if (attributes == nullptr) return report(cudaErrorInvalidValue);
  const Memory memory = classify(pointer);
  const bool is_pageable = memory.kind == MemoryKind::kPageable;
  void* const address = const_cast<void*>(pointer);
  // Field by field, since a CUDA 12 caller's struct is shorter than this one.
  attributes->type = memory_type(memory.kind);
  attributes->device = is_pageable ? cudaInvalidDeviceId : memory.device;
  attributes->devicePointer = is_pageable ? nullptr : address;
  attributes->hostPointer = memory.kind == MemoryKind::kDevice ? nullptr : address;
  return cudaSuccess;
}

}  // namespace ranktape::device
