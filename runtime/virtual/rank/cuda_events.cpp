// The CUDA runtime's entry points for events.
#include <utility>

#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

void create(Locked& context, cudaEvent_t* handle, unsigned flags) {
  constexpr unsigned kKnownFlags =
      cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
  require(handle != nullptr && (flags & ~kKnownFlags) == 0);
  auto event = std::make_shared<CudaEvent>(
      CudaEvent{.device = device::current(), .is_timed = (flags & cudaEventDisableTiming) == 0});
  *handle = reinterpret_cast<cudaEvent_t>(event.get());
  context->events.emplace(*handle, std::move(event));
}

void destroy(Locked& context, cudaEvent_t handle) {
  const CudaEventId id = context->event(handle)->id;
  context->events.erase(handle);
  if (id != 0) context->tell(EventDestroy{id});
}

// The time is the host's. It says nothing of a GPU's speed.
void elapsed_time(Locked& context, float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  require(milliseconds != nullptr);
  const CudaEvent first = *context->event(start);
  const CudaEvent last = *context->event(end);
  require(first.time && last.time, cudaErrorInvalidResourceHandle);
  require(peek_event(context, first) && peek_event(context, last), cudaErrorNotReady);
  *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_ENTRY(cudaEventCreate, (cudaEvent_t* event),
    create(context, event, cudaEventDefault))
RANKTAPE_CUDA_ENTRY(cudaEventCreateWithFlags, (cudaEvent_t* event, unsigned flags),
    create(context, event, flags))
RANKTAPE_CUDA_ENTRY(cudaEventDestroy, (cudaEvent_t event),
    destroy(context, event))

RANKTAPE_CUDA_TWINS(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream),
    record_or_capture(context, context->event(event), *stream_of(context, stream), false))
RANKTAPE_CUDA_TWINS(cudaEventRecordWithFlags, _ptsz, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
    record_or_capture(context, context->event(event), *stream_of(context, stream), flags == cudaEventRecordExternal))
RANKTAPE_CUDA_TWINS(cudaStreamWaitEvent, _ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
    wait_or_capture(context, stream_of(context, stream), context->event(event), flags == cudaEventWaitExternal))

RANKTAPE_CUDA_ENTRY(cudaEventSynchronize, (cudaEvent_t event),
    require_unsafe_calls_allowed(context);
    synchronize_event(context, *context->event(event)))
RANKTAPE_CUDA_ENTRY(cudaEventQuery, (cudaEvent_t event),
    require_unsafe_calls_allowed(context);
    require_uncaptured(*context, *context->event(event));
    require(query_event(context, *context->event(event)), cudaErrorNotReady))
RANKTAPE_CUDA_ENTRY(cudaEventElapsedTime, (float* milliseconds, cudaEvent_t start, cudaEvent_t end),
    elapsed_time(context, milliseconds, start, end))
RANKTAPE_CUDA_ENTRY(cudaEventElapsedTime_v2, (float* milliseconds, cudaEvent_t start, cudaEvent_t end),
    elapsed_time(context, milliseconds, start, end))
// clang-format on

}  // namespace ranktape::ordering
