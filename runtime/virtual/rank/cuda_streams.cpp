// The CUDA runtime's entry points for streams, and for a device as a whole.
#include <algorithm>
#include <utility>

#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/pools.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

// Priorities are remembered, and have no effect.
constexpr int kLeastPriority = 0;
constexpr int kGreatestPriority = -5;

template <class T, class Value>
void give(T* out, Value value) {
  require(out != nullptr);
  *out = value;
}

void create(Locked& context, cudaStream_t* handle, unsigned flags, int priority) {
  require(handle != nullptr && flags <= cudaStreamNonBlocking);
  auto stream = context->make_stream(device::current(), flags == cudaStreamNonBlocking
                                                            ? StreamKind::non_blocking
                                                            : StreamKind::blocking);
  stream->priority = std::clamp(priority, kGreatestPriority, kLeastPriority);
  *handle = reinterpret_cast<cudaStream_t>(stream.get());
  context->streams.emplace(*handle, std::move(stream));
}

void destroy(Locked& context, cudaStream_t handle) {
  const auto entry = context->streams.extract(handle);
  require(!entry.empty(), cudaErrorInvalidResourceHandle);
  if (entry.mapped()->id != 0) context->tell(StreamDestroy{entry.mapped()->id});
}

void reset(Locked& context, int ordinal) {
  drain(context, ordinal);
  const auto is_its = [ordinal](const auto& entry) { return entry.second->device == ordinal; };
  std::erase_if(context->streams, is_its);
  std::erase_if(context->events, is_its);
  forget_blocks_of(context, ordinal);
  context.while_unlocked([ordinal] { device::release_all(ordinal); });
}

unsigned flags_of(const Stream& stream) {
  return stream.kind == StreamKind::non_blocking ? cudaStreamNonBlocking : cudaStreamDefault;
}

void priority_range(int* least, int* greatest) {
  if (least != nullptr) *least = kLeastPriority;
  if (greatest != nullptr) *greatest = kGreatestPriority;
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_ENTRY(cudaStreamCreate, (cudaStream_t* handle),
    create(context, handle, cudaStreamDefault, 0))
RANKTAPE_CUDA_ENTRY(cudaStreamCreateWithFlags, (cudaStream_t* handle, unsigned flags),
    create(context, handle, flags, 0))
RANKTAPE_CUDA_ENTRY(cudaStreamCreateWithPriority, (cudaStream_t* handle, unsigned flags, int priority),
    create(context, handle, flags, priority))
RANKTAPE_CUDA_ENTRY(cudaStreamDestroy, (cudaStream_t handle),
    destroy(context, handle))

RANKTAPE_CUDA_ENTRY(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest),
    priority_range(least, greatest))
RANKTAPE_CUDA_TWINS(cudaStreamGetPriority, _ptsz, (cudaStream_t handle, int* priority),
    give(priority, stream_of.to_ask(context, handle)->priority))
RANKTAPE_CUDA_TWINS(cudaStreamGetFlags, _ptsz, (cudaStream_t handle, unsigned* flags),
    give(flags, flags_of(*stream_of.to_ask(context, handle))))
RANKTAPE_CUDA_TWINS(cudaStreamGetDevice, _ptsz, (cudaStream_t handle, int* ordinal),
    give(ordinal, stream_of.to_ask(context, handle)->device))
RANKTAPE_CUDA_TWINS(cudaStreamGetId, _ptsz, (cudaStream_t handle, unsigned long long* id),
    give(id, stream_of.to_ask(context, handle)->serial))

RANKTAPE_CUDA_ENTRY(cudaDeviceReset, (),
    require_unsafe_calls_allowed(context);
    reset(context, device::current()))
RANKTAPE_CUDA_ENTRY(cudaDeviceSynchronize, (),
    require_unsafe_calls_allowed(context);
    synchronize_device(context, device::current()))
RANKTAPE_CUDA_TWINS(cudaStreamSynchronize, _ptsz, (cudaStream_t handle),
    require_unsafe_calls_allowed(context);
    synchronize_stream(context, *stream_of(context, handle)))
RANKTAPE_CUDA_TWINS(cudaStreamQuery, _ptsz, (cudaStream_t handle),
    require_unsafe_calls_allowed(context);
    require_uncaptured(*context, *stream_of(context, handle));
    require(query_stream(context, *stream_of(context, handle)), cudaErrorNotReady))

RANKTAPE_CUDA_TWINS(cudaLaunchHostFunc, _ptsz, (cudaStream_t handle, cudaHostFn_t function, void* data),
    require(function != nullptr);
    launch_host_function(context, *stream_of(context, handle), [=] { function(data); }))
RANKTAPE_CUDA_TWINS(cudaLaunchHostFunc_v2, _ptsz,
    (cudaStream_t handle, cudaHostFn_t function, void* data, unsigned /*how to wait*/),
    require(function != nullptr);
    launch_host_function(context, *stream_of(context, handle), [=] { function(data); }))
RANKTAPE_CUDA_TWINS(cudaStreamAddCallback, _ptsz,
    (cudaStream_t handle, cudaStreamCallback_t function, void* data, unsigned flags),
    require(function != nullptr && flags == 0);
    launch_host_function(context, *stream_of(context, handle),
                         [=] { function(handle, cudaSuccess, data); }))
// clang-format on

}  // namespace ranktape::ordering
