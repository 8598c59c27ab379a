// The CUDA calls that take a turn in a stream, other than copies, graphs and frees.
#include <cstdint>

#include "runtime/record/cuda_hook.hpp"
#include "runtime/record/graphs.hpp"

// Not in every release's public header.
extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);
extern "C" cudaError_t cudaLaunchHostFunc_v2(cudaStream_t, cudaHostFn_t, void*, unsigned);

namespace ranktape::hooks {
namespace {

// What the next launch must find in order to share the Work of this thread's latest.
struct KernelRun {
  StreamId stream = 0;
  std::uint64_t events_written = 0;
  bool is_in_span = false;
  bool operator==(const KernelRun&) const = default;
};
constinit thread_local KernelRun latest_run;

void observe_kernel(CudaHook& hook, cudaStream_t handle) {
  const auto stream = hook.stream(handle);
  const bool is_in_span = recorder::is_in_span();
  const StreamId known_id = stream->id.load();
  if (known_id != 0 && latest_run == KernelRun{known_id, events_written(), is_in_span} &&
      !graphs::is_any_capture_open()) {
    hook.on_return([known_id](Result result) {
      if (!is_failure(result)) return;
      write_event(Work{known_id, WorkKind::kernel});
      write_event(Return{result});
    });
  } else if (const StreamId id = hook.enqueue(stream)) {
    latest_run = {id, events_written() + 1, is_in_span};
    hook.write(Work{id, WorkKind::kernel});
  } else {
    graphs::capture_work(*stream, Work{0, WorkKind::kernel});
  }
}

void observe_kernel(CudaHook& hook, const cudaLaunchConfig_t* config) {
  if (config != nullptr) observe_kernel(hook, config->stream);
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_TWIN_HOOKS(cudaLaunchKernel, _ptsz,
    (const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream),
    (kernel, grid, block, values, shared, stream),
    observe_kernel(hook, stream))
RANKTAPE_CUDA_TWIN_HOOKS(cudaLaunchCooperativeKernel, _ptsz,
    (const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream),
    (kernel, grid, block, values, shared, stream),
    observe_kernel(hook, stream))
RANKTAPE_CUDA_TWIN_HOOKS(__cudaLaunchKernel, _ptsz,  // I6
    (cudaKernel_t kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream),
    (kernel, grid, block, values, shared, stream),
    observe_kernel(hook, stream))
RANKTAPE_CUDA_TWIN_HOOKS(cudaLaunchKernelExC, _ptsz,
    (const cudaLaunchConfig_t* config, const void* kernel, void** values), (config, kernel, values),
    observe_kernel(hook, config))

RANKTAPE_CUDA_TWIN_HOOKS(cudaLaunchHostFunc, _ptsz,
    (cudaStream_t stream, cudaHostFn_t callback, void* data), (stream, callback, data),
    graphs::write_or_capture(hook, stream, WorkKind::host_function))
RANKTAPE_CUDA_TWIN_HOOKS(cudaLaunchHostFunc_v2, _ptsz,
    (cudaStream_t stream, cudaHostFn_t callback, void* data, unsigned mode),
    (stream, callback, data, mode),
    graphs::write_or_capture(hook, stream, WorkKind::host_function))
RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamAddCallback, _ptsz,
    (cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned flags),
    (stream, callback, data, flags),
    graphs::write_or_capture(hook, stream, WorkKind::host_function))

RANKTAPE_CUDA_TWIN_HOOKS(cudaMemset, _ptds, (void* to, int value, size_t bytes), (to, value, bytes),
    graphs::write_or_capture(hook, nullptr, WorkKind::memset))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemsetAsync, _ptsz,
    (void* to, int value, size_t bytes, cudaStream_t stream), (to, value, bytes, stream),
    graphs::write_or_capture(hook, stream, WorkKind::memset))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemset2D, _ptds,
    (void* to, size_t pitch, int value, size_t width, size_t height),
    (to, pitch, value, width, height),
    graphs::write_or_capture(hook, nullptr, WorkKind::memset))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemset2DAsync, _ptsz,
    (void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream),
    (to, pitch, value, width, height, stream),
    graphs::write_or_capture(hook, stream, WorkKind::memset))
// clang-format on

}  // namespace ranktape::hooks
