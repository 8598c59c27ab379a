#include "runtime/record/fingerprint_gpu.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "kernels/fingerprint_grid.hpp"
#include "kernels/fingerprint_module.hpp"

namespace ranktape::fingerprints {
namespace {

constexpr std::size_t kCellBytes = sizeof(std::uint64_t);

void* find_in_driver(const char* name) {
  // The handle is never closed, so that the functions stay loaded.
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* address = driver != nullptr ? dlsym(driver, name) : nullptr;
  dlerror();  // or the job would find our failed look-ups there
  if (driver == nullptr) throw std::runtime_error("the job has not loaded libcuda.so.1");
  if (address == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  return address;
}

// Names carry their versions, so that a later cuda.h cannot change what is looked up.
#define RANKTAPE_DRIVER(name)                                   \
  [] {                                                          \
    static constinit std::atomic<void*> address{};              \
    if (address == nullptr) address = find_in_driver(#name);    \
    return reinterpret_cast<decltype(&(name))>(address.load()); \
  }()

#define RANKTAPE_MUST(name, ...) require(#name, RANKTAPE_DRIVER(name)(__VA_ARGS__))

void require(const char* call, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const bool is_named = RANKTAPE_DRIVER(cuGetErrorName)(result, &name) == CUDA_SUCCESS;
  throw std::runtime_error(std::string(call) + " failed with " +
                           (is_named ? name : "error " + std::to_string(result)));
}

// A default stream belongs to the current context.
class InContext {
 public:
  explicit InContext(CUcontext context) { RANKTAPE_MUST(cuCtxPushCurrent_v2, context); }
  ~InContext() {
    CUcontext ours = nullptr;
    pop_(&ours);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;

 private:
  decltype(&cuCtxPopCurrent_v2) pop_ = RANKTAPE_DRIVER(cuCtxPopCurrent_v2);
};

// S8: otherwise an allocation would break a capture on any other stream.
class CaptureRelaxed {
 public:
  CaptureRelaxed() { require("cuThreadExchangeStreamCaptureMode", exchange_(&mode_)); }
  ~CaptureRelaxed() { exchange_(&mode_); }
  CaptureRelaxed(const CaptureRelaxed&) = delete;
  CaptureRelaxed& operator=(const CaptureRelaxed&) = delete;

 private:
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_ =
      RANKTAPE_DRIVER(cuThreadExchangeStreamCaptureMode);
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

std::uint64_t* map_cells() {
  constexpr std::size_t kBytes = Gpu::kCells * kCellBytes;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // After a fork, copy-on-write would part our pages from those that the device writes.
  if (pages == MAP_FAILED || madvise(pages, kBytes, MADV_DONTFORK) != 0) {
    throw std::runtime_error("there is no host memory for the results");
  }
  return static_cast<std::uint64_t*>(pages);
}

template <class... Arguments>
void launch_kernel(CUfunction kernel, std::uint32_t blocks, void* stream, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> addresses{&arguments...};
  RANKTAPE_MUST(cuLaunchKernel, kernel, blocks, 1, 1, kernels::kThreadsPerBlock, 1, 1, 0,
                static_cast<CUstream>(stream), addresses.data(), nullptr);
}

}  // namespace

Gpu::Gpu(int ordinal) {
  CUdevice device = 0;
  RANKTAPE_MUST(cuInit, 0);
  RANKTAPE_MUST(cuDeviceGet, &device, ordinal);
  RANKTAPE_MUST(cuDevicePrimaryCtxRetain, &context_, device);
}

void Gpu::load() {
  const InContext in_context(context_);
  const CaptureRelaxed relaxed;
  CUmodule module = nullptr;
  RANKTAPE_MUST(cuModuleLoadData, &module, kernels::fingerprint_ptx());
  // Under lazy loading, it is these calls that load the kernels.
  RANKTAPE_MUST(cuModuleGetFunction, &clear_, module, kernels::kClearKernel);
  RANKTAPE_MUST(cuModuleGetFunction, &sum_, module, kernels::kSumKernel);
  RANKTAPE_MUST(cuModuleGetFunction, &publish_, module, kernels::kPublishKernel);
  RANKTAPE_MUST(cuMemAlloc_v2, &sums_, kCells * kCellBytes);
  cells_ = map_cells();
  RANKTAPE_MUST(cuMemHostRegister_v2, cells_, kCells * kCellBytes, CU_MEMHOSTREGISTER_DEVICEMAP);
  RANKTAPE_MUST(cuMemHostGetDevicePointer_v2, &mapped_cells_, cells_, 0);
}

bool Gpu::is_capturing(void* stream) const {
  const InContext in_context(context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result =
      RANKTAPE_DRIVER(cuStreamIsCapturing)(static_cast<CUstream>(stream), &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;  // S8: the legacy stream
  require("cuStreamIsCapturing", result);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Gpu::launch(std::span<const ranktape_region> regions, std::size_t first_cell,
                 void* stream) const {
  using kernels::RegionBatch;
  const InContext in_context(context_);
  const CUdeviceptr sums = sums_ + first_cell * kCellBytes;
  const auto count = static_cast<std::uint32_t>(regions.size());
  launch_kernel(clear_, 1, stream, sums, count);
  for (std::uint32_t first = 0; first < count; first += RegionBatch::kCapacity) {
    RegionBatch batch{};
    for (const ranktape_region& region :
         regions.subspan(first, std::min(count - first, RegionBatch::kCapacity))) {
      batch.add(region.address, region.bytes);
    }
    launch_kernel(sum_, kernels::blocks_for(batch), stream, batch, sums + first * kCellBytes);
  }
  launch_kernel(publish_, 1, stream, sums, count, mapped_cells_ + first_cell * kCellBytes);
}

}  // namespace ranktape::fingerprints
