#include "runtime/record/testing/mock_driver.hpp"

#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/fingerprint_grid.hpp"
#include "kernels/fingerprint_module.hpp"

struct CUctx_st {
  int device;
};

struct CUfunc_st {
  std::string name;
  CUcontext context;
};

namespace {

using namespace ranktape::kernels;

// The device's address for host memory differs from the host's by this.
constexpr CUdeviceptr kMapped = CUdeviceptr{1} << 60U;

struct Stream {
  std::deque<std::function<void()>> kernels;
  bool is_held = false;
  bool is_capturing = false;
};

struct State {
  std::mutex mutex;
  std::map<void*, Stream> streams;
  bool is_running = false;
  int launches = 0;
  std::atomic<int> calls_of_failing = 0;
  std::atomic<bool> is_torn_down = false;
};
State& state = *new State;  // the thread outlives static objects

thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "mock driver: expected %s\n", what);
  std::abort();
}

bool fails(const std::string& name) {
  const char* setting = std::getenv("MOCK_FAILS");
  if (setting == nullptr || !std::string(setting).starts_with(name + " ")) return false;
  return ++state.calls_of_failing == std::atoi(setting + name.size());
}

CUcontext current() {
  expect(!contexts.empty(), "a current context");
  return contexts.back();
}

void may_block(const char* what) {
  expect(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "the relaxed capture mode");
  std::printf("%s on %d\n", what, current()->device);
}

void run_streams() {
  while (!state.is_torn_down) {
    usleep(20'000);
    const std::lock_guard lock(state.mutex);
    for (auto& [handle, stream] : state.streams) {
      for (; !stream.is_held && !stream.kernels.empty() && !state.is_torn_down;
           stream.kernels.pop_front()) {
        stream.kernels.front()();
      }
    }
  }
}

template <class T>
T argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

std::function<void()> work_of(const std::string& kernel, unsigned blocks, unsigned threads,
                              void** arguments) {
  if (kernel == kSumKernel) {
    return [=, batch = argument<RegionBatch>(arguments, 0),
            sums = argument<std::uint64_t*>(arguments, 1)] {
      for (unsigned index = 0; index < blocks * threads; ++index) {
        sum_share(batch, {index % blocks, blocks, index / blocks, threads},
                  [sums](std::uint32_t region, std::uint64_t sum) { sums[region] += sum; });
      }
    };
  }
  expect(blocks == 1, "one block");
  auto* sums = argument<std::uint64_t*>(arguments, 0);
  const auto count = argument<std::uint32_t>(arguments, 1);
  if (kernel == kClearKernel) return [=] { std::fill_n(sums, count, 0); };
  auto* results = reinterpret_cast<std::uint64_t*>(argument<CUdeviceptr>(arguments, 2) - kMapped);
  return [=] {
    std::copy_n(sums, count, results);
    std::atomic_ref(results[count]).store(1);
  };
}

}  // namespace

#define MAY_FAIL() \
  if (fails(__func__)) return CUDA_ERROR_UNKNOWN

void mock_hold_stream(void* stream, bool is_held) {
  const std::lock_guard lock(state.mutex);
  state.streams[stream].is_held = is_held;
}

void mock_await_stream(void* stream) {
  for (;; usleep(1000)) {
    const std::lock_guard lock(state.mutex);
    if (state.streams[stream].kernels.empty()) return;
  }
}

void mock_capture_stream(void* stream, bool is_capturing) {
  const std::lock_guard lock(state.mutex);
  state.streams[stream].is_capturing = is_capturing;
}

int mock_launches() { return state.launches; }

bool mock_is_thread_as_it_was() {
  return contexts.empty() && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) {
  return *name = "CUDA_ERROR_UNKNOWN", CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) {
  MAY_FAIL();
  std::atexit([] { state.is_torn_down = true; });
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  MAY_FAIL();
  return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  MAY_FAIL();
  std::printf("context on %d\n", device);
  return *context = new CUctx_st{device}, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  MAY_FAIL();
  return contexts.push_back(context), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return *context = current(), contexts.pop_back(), CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  MAY_FAIL();
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  MAY_FAIL();
  may_block("module");
  expect(std::strstr(static_cast<const char*>(image), "\n.version 8.0\n") != nullptr,
         "PTX of CUDA 12.0");
  return *module = static_cast<CUmodule>(const_cast<void*>(image)), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  MAY_FAIL();
  const std::string entry = std::string(".entry ") + name + "(";
  expect(std::strstr(reinterpret_cast<const char*>(module), entry.c_str()) != nullptr, name);
  return *function = new CUfunc_st{name, current()}, CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, std::size_t bytes) {
  MAY_FAIL();
  may_block("memory");
  *address = reinterpret_cast<CUdeviceptr>(std::memset(new char[bytes], 0x5a, bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void* /*address*/, std::size_t /*bytes*/, unsigned flags) {
  MAY_FAIL();
  may_block("pinning");
  expect((flags & CU_MEMHOSTREGISTER_DEVICEMAP) != 0, "mapped memory");
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* host, unsigned /*flags*/) {
  MAY_FAIL();
  return *address = reinterpret_cast<CUdeviceptr>(host) + kMapped, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  MAY_FAIL();
  current();
  const std::lock_guard lock(state.mutex);
  for (const auto& [handle, each] : state.streams) {
    if (stream == nullptr && each.is_capturing) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  *status = state.streams[stream].is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                               : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                        unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                        CUstream stream, void** arguments, void** /*extra*/) {
  MAY_FAIL();
  const std::lock_guard lock(state.mutex);
  expect(function->context == current(), "the kernel's own context");
  expect(blocks > 0 && threads > 0 && threads % 32 == 0, "whole warps");
  expect(!state.streams[stream].is_capturing, "no capture");
  state.streams[stream].kernels.push_back(work_of(function->name, blocks, threads, arguments));
  ++state.launches;
  if (!std::exchange(state.is_running, true)) std::thread(run_streams).detach();
  return CUDA_SUCCESS;
}
