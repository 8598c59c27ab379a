// cudaDeviceProp has one layout in CUDA 12 and another in 13, so this is compiled against both.
#pragma once

#include <cstring>

#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/device/inventory.hpp"

namespace ranktape::device {

// Static, so that the linker keeps each layout's own copy.
static inline cudaError_t fill_properties(cudaDeviceProp* out, int device) {
  if (out == nullptr) return report(cudaErrorInvalidValue);
  if (const cudaError_t error = check_visible(device)) return error;
  const auto get = [device](cudaDeviceAttr which) { return attribute(which, device); };
  std::memset(out, 0, sizeof *out);
  std::strncpy(out->name, kName, sizeof out->name - 1);
  std::memcpy(out->uuid.bytes, uuid(physical(device)).data(), sizeof out->uuid.bytes);
  out->totalGlobalMem = kMemoryBytes;
  out->major = get(cudaDevAttrComputeCapabilityMajor);
  out->minor = get(cudaDevAttrComputeCapabilityMinor);
  out->pciDomainID = get(cudaDevAttrPciDomainId);
  out->pciBusID = get(cudaDevAttrPciBusId);
  out->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
  out->warpSize = get(cudaDevAttrWarpSize);
  out->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
  out->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
  out->maxBlocksPerMultiProcessor = get(cudaDevAttrMaxBlocksPerMultiprocessor);
  out->maxThreadsDim[0] = get(cudaDevAttrMaxBlockDimX);
  out->maxThreadsDim[1] = get(cudaDevAttrMaxBlockDimY);
  out->maxThreadsDim[2] = get(cudaDevAttrMaxBlockDimZ);
  out->maxGridSize[0] = get(cudaDevAttrMaxGridDimX);
  out->maxGridSize[1] = get(cudaDevAttrMaxGridDimY);
  out->maxGridSize[2] = get(cudaDevAttrMaxGridDimZ);
  out->regsPerBlock = get(cudaDevAttrMaxRegistersPerBlock);
  out->regsPerMultiprocessor = get(cudaDevAttrMaxRegistersPerMultiprocessor);
  out->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
  out->sharedMemPerBlockOptin = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  out->sharedMemPerMultiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  out->totalConstMem = get(cudaDevAttrTotalConstantMemory);
  out->l2CacheSize = get(cudaDevAttrL2CacheSize);
  out->memoryBusWidth = get(cudaDevAttrGlobalMemoryBusWidth);
  out->asyncEngineCount = get(cudaDevAttrAsyncEngineCount);
  out->concurrentKernels = get(cudaDevAttrConcurrentKernels);
  out->streamPrioritiesSupported = get(cudaDevAttrStreamPrioritiesSupported);
  out->unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
  out->managedMemory = get(cudaDevAttrManagedMemory);
  out->canMapHostMemory = get(cudaDevAttrCanMapHostMemory);
  out->hostRegisterSupported = get(cudaDevAttrHostRegisterSupported);
  out->memoryPoolsSupported = get(cudaDevAttrMemoryPoolsSupported);
#if CUDART_VERSION < 13000
  out->clockRate = get(cudaDevAttrClockRate);
  out->memoryClockRate = get(cudaDevAttrMemoryClockRate);
#endif
  return cudaSuccess;
}

}  // namespace ranktape::device
