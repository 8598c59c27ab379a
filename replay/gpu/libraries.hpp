// CUDA and NCCL, loaded at run time so that one build serves machines without them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <cstddef>
#include <string>

namespace ranktape::gpu {

// Only functions whose signature is the same in CUDA 12 and 13 (I1).
// clang-format off
#define RANKTAPE_CUDA_FUNCTIONS(each)                                                             \
  each(cudaDeviceGetPCIBusId) each(cudaDeviceSynchronize) each(cudaEventCreateWithFlags)          \
  each(cudaEventDestroy) each(cudaEventRecord) each(cudaEventSynchronize) each(cudaFree)          \
  each(cudaGetDeviceCount) each(cudaGetErrorString) each(cudaHostRegister) each(cudaMemcpy)       \
  each(cudaMemGetInfo) each(cudaSetDevice) each(cudaStreamCreateWithFlags)                        \
  each(cudaStreamDestroy) each(cudaStreamSynchronize) each(cudaStreamWaitEvent)

// The driver has had only one version of each.
#define RANKTAPE_DRIVER_FUNCTIONS(each)                                                           \
  each(cuGetErrorString) each(cuLaunchKernel) each(cuModuleGetFunction) each(cuModuleLoadData)

#define RANKTAPE_NCCL_FUNCTIONS(each)                                                             \
  each(ncclAllGather) each(ncclAllReduce) each(ncclBroadcast) each(ncclCommAbort)                 \
  each(ncclCommDestroy) each(ncclCommFinalize) each(ncclCommGetAsyncError)                        \
  each(ncclCommInitRankConfig) each(ncclCommSplit) each(ncclGetErrorString)                       \
  each(ncclGetLastError) each(ncclGetUniqueId) each(ncclGetVersion) each(ncclGroupEnd)            \
  each(ncclGroupStart) each(ncclRecv) each(ncclRedOpCreatePreMulSum) each(ncclRedOpDestroy)       \
  each(ncclReduce) each(ncclReduceScatter) each(ncclSend)

// An older NCCL lacks these. A script says which version it needs.
#define RANKTAPE_LATER_NCCL_FUNCTIONS(each)                                                       \
  each(ncclAlltoAll) each(ncclCommShrink) each(ncclGather) each(ncclScatter)
// clang-format on

struct Libraries {
#define RANKTAPE_POINTER(name) decltype(&::name) name = nullptr;
  RANKTAPE_CUDA_FUNCTIONS(RANKTAPE_POINTER)
  RANKTAPE_DRIVER_FUNCTIONS(RANKTAPE_POINTER)
  RANKTAPE_NCCL_FUNCTIONS(RANKTAPE_POINTER)
  RANKTAPE_LATER_NCCL_FUNCTIONS(RANKTAPE_POINTER)
#undef RANKTAPE_POINTER
  // Spelled out, since templates overload them.
  cudaError_t (*cudaMalloc)(void**, std::size_t) = nullptr;
  cudaError_t (*cudaHostGetDevicePointer)(void**, void*, unsigned) = nullptr;

  int gpus = 0;
  int nccl_version = 0;
  bool is_virtual = false;

  // These throw std::runtime_error for a failure. ncclInProgress is none.
  void check(cudaError_t error) const;
  void check(CUresult result) const;
  void check(ncclResult_t result) const;
};

// Loading CUDA is slow, and is no hang.
inline constexpr std::chrono::seconds kStartLimit{120};

// Initialises CUDA, which a forked child then cannot use (I11). Throws GpuReplayUnavailable.
Libraries load_libraries();

// Of the NCCL that load_libraries would take, also where there is no GPU. 0 if there is none.
int find_nccl_version();

// "2.28.3" for 22803.
std::string nccl_release(int version);

}  // namespace ranktape::gpu
