// What a virtual GPU says of itself: the limits of compute capability 8.0, which every wheel
// supports and for which PyTorch picks no architecture-specific kernel.
#include "runtime/virtual/device/properties.hpp"

#include <climits>
#include <cstdio>

#include "runtime/virtual/device/export.hpp"

static_assert(CUDART_VERSION / 1000 == 13, "this file needs the headers of CUDA 13");

namespace ranktape::device {

int attribute(cudaDeviceAttr which, int device) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return kComputeMajor;
    case cudaDevAttrPciDomainId: return pci_domain(physical(device));
    case cudaDevAttrPciBusId: return pci_bus(physical(device));
    case cudaDevAttrMultiProcessorCount: return 108;
    case cudaDevAttrWarpSize:
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
    case cudaDevAttrTotalConstantMemory: return 64 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 163 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 164 << 10;
    case cudaDevAttrL2CacheSize: return 40 << 20;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1'000'000;  // kHz; programs divide by it
    case cudaDevAttrAsyncEngineCount: return 2;
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrStreamPrioritiesSupported:
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrCanUseHostPointerForRegisteredMem: return 1;
    default: return 0;
  }
}

RANKTAPE_DEVICE_API cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return fill_properties(properties, device);
}

RANKTAPE_DEVICE_API cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which,
                                                       int device) {
  if (value == nullptr) return report(cudaErrorInvalidValue);
  if (const cudaError_t error = check_visible(device)) return error;
  *value = attribute(which, device);
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  if (text == nullptr || size <= 0) return report(cudaErrorInvalidValue);
  if (const cudaError_t error = check_visible(device)) return error;
  const int gpu = physical(device);
  const int length = std::snprintf(text, size, "%04X:%02X:00.0", pci_domain(gpu), pci_bus(gpu));
  return length < size ? cudaSuccess : report(cudaErrorInvalidValue);
}

RANKTAPE_DEVICE_API cudaError_t cudaDeviceGetByPCIBusId(int* device, const char* text) {
  if (device == nullptr || text == nullptr) return report(cudaErrorInvalidValue);
  const int gpu = physical_at(text);
  for (int candidate = 0; candidate < visible_count(); ++candidate) {
    if (physical(candidate) != gpu) continue;
    *device = candidate;
    return cudaSuccess;
  }
  return report(cudaErrorInvalidDevice);
}

}  // namespace ranktape::device
