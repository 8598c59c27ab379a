// The CUDA calls that order work: streams, events, synchronisation and queries.
#include "runtime/record/completion.hpp"
#include "runtime/record/cuda_hook.hpp"
#include "runtime/record/fingerprint_devices.hpp"
#include "runtime/record/graphs.hpp"

namespace ranktape::hooks {
namespace {

void observe_stream_create(CudaHook& hook, const cudaStream_t* stream, unsigned flags) {
  hook.on_return([&hook, stream, flags](Result result) {
    if (result == Result::success) streams().add(*stream, hook.cuda().device().value_or(0), flags);
  });
}

void observe_record(CudaHook& hook, cudaEvent_t event, cudaStream_t handle, unsigned flags) {
  const auto stream = hook.stream(handle);
  if (hook.enqueue(stream) == 0) {
    streams().capture(event);
    return graphs::capture_record(*stream, event, flags);
  }
  hook.hold_until_forwarded(streams().write_record(hook, event, *stream));
}

// S3: to wait for an event that was never recorded does nothing.
void observe_wait(CudaHook& hook, cudaStream_t stream, cudaEvent_t handle, unsigned flags) {
  graphs::capture_wait(hook, stream, handle, flags);
  const auto event = streams().find(handle);
  if (!event) return;
  if (const StreamId id = hook.enqueue(hook.stream(stream))) hook.write(StreamWait{id, event->id});
}

void write_synchronize(CudaHook& hook, Target target, std::uint32_t id) {
  hook.write(Synchronize{target, id});
  hook.may_block();
}

void observe_synchronize(CudaHook& hook, cudaStream_t handle) {
  const auto stream = hook.stream(handle);
  if (is_capturing(hook.provider(), *stream)) return;
  write_synchronize(hook, Target::stream, streams().number(hook.provider(), *stream));
}

void observe_synchronize(CudaHook& hook, cudaEvent_t handle) {
  if (const auto event = streams().find(handle)) write_synchronize(hook, Target::event, event->id);
}

void observe_device_synchronize(CudaHook& hook) {
  write_synchronize(hook, Target::device, hook.cuda().device().value_or(0));
}

void observe_query(CudaHook& hook, cudaEvent_t handle) {
  if (auto event = streams().find(handle)) {
    streams().observe_query(hook, Target::event, std::move(event));
  }
}

// A reset destroys the device's streams and events, ours among them.
void observe_reset(CudaHook& hook) {
  const auto device = hook.cuda().device();
  if (!device) return;
  completion::forget_device(*device);
  fingerprints::before_reset(*device);
  streams().forget_device(*device);
}

cudaError_t last_error(const CudaEntry& entry, bool clears) {
  CudaHook hook(entry);
  const cudaError_t error = hook.forward();
  if (!hook.is_outermost()) return error;
  cudaError_t& displaced = hook.cuda().displaced_error();
  const cudaError_t answer = error != cudaSuccess ? error : displaced;
  if (clears) displaced = cudaSuccess;
  return answer;
}

cudaError_t get_last_error(const CudaEntry& entry) { return last_error(entry, true); }
cudaError_t peek_at_last_error(const CudaEntry& entry) { return last_error(entry, false); }

}  // namespace

// clang-format off
RANKTAPE_CUDA_HOOK(cudaStreamCreate, (cudaStream_t* stream), (stream),
    observe_stream_create(hook, stream, cudaStreamDefault))
RANKTAPE_CUDA_HOOK(cudaStreamCreateWithFlags, (cudaStream_t* stream, unsigned flags),
    (stream, flags),
    observe_stream_create(hook, stream, flags))
RANKTAPE_CUDA_HOOK(cudaStreamCreateWithPriority,
    (cudaStream_t* stream, unsigned flags, int priority), (stream, flags, priority),
    observe_stream_create(hook, stream, flags))
RANKTAPE_CUDA_HOOK(cudaStreamDestroy, (cudaStream_t stream), (stream),
    streams().destroy(hook, stream))

RANKTAPE_CUDA_TWIN_HOOKS(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream),
    (event, stream),
    observe_record(hook, event, stream, cudaEventRecordDefault))
RANKTAPE_CUDA_TWIN_HOOKS(cudaEventRecordWithFlags, _ptsz,
    (cudaEvent_t event, cudaStream_t stream, unsigned flags), (event, stream, flags),
    observe_record(hook, event, stream, flags))
RANKTAPE_CUDA_HOOK(cudaEventDestroy, (cudaEvent_t event), (event),
    streams().destroy(hook, event))
RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamWaitEvent, _ptsz,
    (cudaStream_t stream, cudaEvent_t event, unsigned flags), (stream, event, flags),
    observe_wait(hook, stream, event, flags))

RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamSynchronize, _ptsz, (cudaStream_t stream), (stream),
    observe_synchronize(hook, stream))
RANKTAPE_CUDA_HOOK(cudaEventSynchronize, (cudaEvent_t event), (event),
    observe_synchronize(hook, event))
RANKTAPE_CUDA_HOOK(cudaDeviceSynchronize, (), (),
    observe_device_synchronize(hook))
RANKTAPE_CUDA_TWIN_HOOKS(cudaStreamQuery, _ptsz, (cudaStream_t stream), (stream),
    streams().observe_query(hook, Target::stream, hook.stream(stream)))
RANKTAPE_CUDA_HOOK(cudaEventQuery, (cudaEvent_t event), (event),
    observe_query(hook, event))

RANKTAPE_CUDA_HOOK(cudaDeviceReset, (), (),
    observe_reset(hook))
RANKTAPE_EXPORT_CUDA(cudaGetLastError, get_last_error, false, (), ())
RANKTAPE_EXPORT_CUDA(cudaPeekAtLastError, peek_at_last_error, false, (), ())
// clang-format on

}  // namespace ranktape::hooks
