// In hostile mode, a device pointer is the address of its memory with one more bit set. Nothing is
// mapped there, so the job's host code faults on it, as it would on a GPU.
#pragma once

#include <cstdint>

namespace ranktape::device {

// Above all that mmap gives, and below 2^53, so that JSON's numbers hold such an address.
inline constexpr std::uintptr_t kDeviceOnlyBit = std::uintptr_t{1} << 52U;

// Where the virtual GPUs' own code reads and writes what a job knows by this pointer.
inline void* host_view(const void* pointer) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(pointer) & ~kDeviceOnlyBit);
}

}  // namespace ranktape::device
