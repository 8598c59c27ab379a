// The virtual GPUs as this process sees them: which there are, which is current, and their memory.
// All of it is thread-safe, and none of it goes through an exported name.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "runtime/virtual/device/host_view.hpp"

namespace ranktape::device {

// A "device" is an ordinal of this process, in [0, visible_count()). CUDA_VISIBLE_DEVICES maps it
// to a "physical" one, in [0, physical_count()), which names the same GPU in every process.
int physical_count();
int visible_count();
bool is_visible(int device);
int physical(int device);  // `device` must be visible

// Whether this is `sim --hostile`.
bool is_hostile();
// Whether CUDA_MODULE_LOADING was EAGER at the process's first CUDA call.
bool loads_eagerly();

// The calling thread's device.
int current();
cudaError_t set_current(int device);

// Keeps a failure for the calling thread's cudaGetLastError, and returns it, so that an entry
// point can end with `return report(error)`. Success and cudaErrorNotReady are not kept.
cudaError_t report(cudaError_t error);

// Reports cudaErrorNotSupported, which cudaGetErrorString then explains as
// "ranktape's virtual GPUs do not support <what>: <way forward>".
inline constexpr const char* kLeaveItOut =
    "leave it out under `ranktape sim`, or use `ranktape record` on real GPUs";
cudaError_t refuse(const char* what, const char* way_forward = kLeaveItOut);

enum class MemoryKind { kPageable, kPinned, kDevice, kManaged };

struct Memory {
  MemoryKind kind = MemoryKind::kPageable;
  // The allocation that holds the pointer. Pageable memory has none.
  int device = -1;
  std::byte* base = nullptr;
  std::size_t size = 0;
};

Memory classify(const void* pointer);

// Device memory. Returns null when the device is full.
void* allocate(int device, std::size_t size);
// Work that was issued earlier may go on using the memory. Returns false unless `allocate` gave
// the pointer. It takes the context's lock.
bool release(void* pointer);
// The same for all that was allocated while the device was current.
void release_all(int device);

}  // namespace ranktape::device
