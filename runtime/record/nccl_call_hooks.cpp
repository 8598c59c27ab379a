// Collectives, sends, receives and groups.
#include <cstddef>
#include <cstdint>
#include <optional>

#include "runtime/record/graphs.hpp"
#include "runtime/record/native_caller.hpp"
#include "runtime/record/nccl_hook.hpp"
#include "runtime/record/thread_work.hpp"

namespace ranktape::hooks {
namespace {

struct Request {
  Function function;
  const void* send;
  const void* receive;
  std::size_t count;
  ncclDataType_t type;
  std::int32_t peer = kNoPeer;
  std::optional<ncclRedOp_t> reduction;
};

Reduction reduction_of(const Request& request, const Communicator* comm) {
  if (!request.reduction) return Reduction::unknown;
  const int number = *request.reduction;
  if (number >= 0 && number < ncclNumOps) return from_nccl_reduction(number);
  const bool is_live = comm != nullptr && communicators().has_reduction(*comm, number);
  return is_live ? Reduction::pre_mul_sum : Reduction::invalid;  // M12
}

bool records_an_event(const ncclCollConfig_t* config) {
  constexpr std::size_t kEnd = offsetof(ncclCollConfig_t, launchCompletionEvent) + sizeof(void*);
  return config != nullptr && config->magic == NCCL_API_MAGIC && config->size >= kEnd &&
         config->launchCompletionEvent != nullptr;
}

// Null for a call that the events cannot express.
[[gnu::noinline]] const Route* search_route(NcclHook& hook, ncclComm_t handle,
                                            cudaStream_t stream_handle) {
  write_library(hook.provider());
  auto comm = use_communicator(handle);
  if (comm ? comm->lacks_place.load() : handle != nullptr) {
    write_unmodelled(comm ? "a call on a communicator that was not ready" : kUnseenCommunicator);
    return nullptr;
  }

  // NCCL launches on the communicator's device, whichever is current.
  const Provider& runtime = comm ? *comm->runtime : hook.runtime();
  const bool has_device = comm && comm->device.load() >= 0;
  auto stream = streams().find(runtime, stream_handle,
                               has_device ? std::optional(comm->device.load()) : std::nullopt);
  return &thread_work().keep_route(
      {handle, stream_handle, std::move(comm), std::move(stream), &runtime, has_device});
}

void observe_call(NcclHook& hook, const Request& request, ncclComm_t handle,
                  cudaStream_t stream_handle, const ncclCollConfig_t* config = nullptr) {
  ThreadWork& work = thread_work();
  const Route* route = work.known_route(handle, stream_handle);
  if (route == nullptr) route = search_route(hook, handle, stream_handle);
  if (route == nullptr) return;
  const auto& comm = route->comm;
  const auto& stream = route->stream;
  const Provider& runtime = *route->runtime;
  const bool is_captured = is_capturing(runtime, *stream);
  if (records_an_event(config)) write_unmodelled("ncclCollConfig_t::launchCompletionEvent");

  const Call call{.comm = comm ? comm->id : 0,
                  .stream = is_captured ? 0 : streams().number(runtime, *stream),
                  .signature = {.function = request.function,
                                .type = from_nccl_type(request.type),
                                .reduction = reduction_of(request, comm.get()),
                                .peer = request.peer,
                                .count = request.count},
                  .send_address = reinterpret_cast<std::uintptr_t>(request.send),
                  .receive_address = reinterpret_cast<std::uintptr_t>(request.receive),
                  .stack = native_caller(hook.caller())};
  if (is_captured) {
    graphs::capture_call(hook, *stream, call, comm);  // C7
  } else if (comm) {
    work.call(hook, call, comm, stream);
  } else {
    hook.write_call(call);
  }
}

void observe_group_end(NcclHook& hook, bool launches) {
  thread_work().end_group(hook, launches);
  graphs::capture_group_end(launches);
}

void observe_reduction_create(NcclHook& hook, const ncclRedOp_t* reduction, ncclComm_t handle) {
  hook.on_return([reduction, handle](Result result) {
    const auto comm = communicators().find(handle);
    if (comm && result == Result::success) communicators().set_reduction(*comm, *reduction, true);
  });
}

void observe_reduction_destroy(ncclRedOp_t reduction, ncclComm_t handle) {
  if (const auto comm = communicators().find(handle)) {
    communicators().set_reduction(*comm, reduction, false);
  }
}

}  // namespace

// Hooks a collective and its ...Config form (I7). Both end in a communicator and a stream.
#define RANKTAPE_LIST(...) __VA_ARGS__
#define RANKTAPE_COLLECTIVE_HOOKS(name, parameters, arguments, ...)                          \
  RANKTAPE_NCCL_HOOK(name, (RANKTAPE_LIST parameters, ncclComm_t comm, cudaStream_t stream), \
                     (RANKTAPE_LIST arguments, comm, stream),                                \
                     observe_call(hook, {__VA_ARGS__}, comm, stream))                        \
  RANKTAPE_NCCL_HOOK(name##Config,                                                           \
                     (RANKTAPE_LIST parameters, ncclComm_t comm, cudaStream_t stream,        \
                      const ncclCollConfig_t* config),                                       \
                     (RANKTAPE_LIST arguments, comm, stream, config),                        \
                     observe_call(hook, {__VA_ARGS__}, comm, stream, config))

// clang-format off
RANKTAPE_COLLECTIVE_HOOKS(ncclAllReduce,
    (const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t reduction),
    (send, receive, count, type, reduction),
    Function::all_reduce, send, receive, count, type, kNoPeer, reduction)
RANKTAPE_COLLECTIVE_HOOKS(ncclBroadcast,
    (const void* send, void* receive, size_t count, ncclDataType_t type, int root),
    (send, receive, count, type, root),
    Function::broadcast, send, receive, count, type, root)
RANKTAPE_COLLECTIVE_HOOKS(ncclReduce,
    (const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
     int root),
    (send, receive, count, type, reduction, root),
    Function::reduce, send, receive, count, type, root, reduction)
RANKTAPE_COLLECTIVE_HOOKS(ncclAllGather,
    (const void* send, void* receive, size_t count, ncclDataType_t type),
    (send, receive, count, type),
    Function::all_gather, send, receive, count, type)
RANKTAPE_COLLECTIVE_HOOKS(ncclReduceScatter,
    (const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t reduction),
    (send, receive, count, type, reduction),
    Function::reduce_scatter, send, receive, count, type, kNoPeer, reduction)
RANKTAPE_COLLECTIVE_HOOKS(ncclAlltoAll,
    (const void* send, void* receive, size_t count, ncclDataType_t type),
    (send, receive, count, type),
    Function::all_to_all, send, receive, count, type)
RANKTAPE_COLLECTIVE_HOOKS(ncclGather,
    (const void* send, void* receive, size_t count, ncclDataType_t type, int root),
    (send, receive, count, type, root),
    Function::gather, send, receive, count, type, root)
RANKTAPE_COLLECTIVE_HOOKS(ncclScatter,
    (const void* send, void* receive, size_t count, ncclDataType_t type, int root),
    (send, receive, count, type, root),
    Function::scatter, send, receive, count, type, root)

RANKTAPE_NCCL_HOOK(ncclBcast,
    (void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream),
    (data, count, type, root, comm, stream),
    observe_call(hook, {Function::broadcast, data, data, count, type, root}, comm, stream))
RANKTAPE_NCCL_HOOK(ncclSend,
    (const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
     cudaStream_t stream),
    (data, count, type, peer, comm, stream),
    observe_call(hook, {Function::send, data, nullptr, count, type, peer}, comm, stream))
RANKTAPE_NCCL_HOOK(ncclRecv,
    (void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream),
    (data, count, type, peer, comm, stream),
    observe_call(hook, {Function::recv, nullptr, data, count, type, peer}, comm, stream))

RANKTAPE_NCCL_HOOK(ncclGroupStart, (), (),
    thread_work().start_group(hook))
RANKTAPE_NCCL_HOOK(ncclGroupEnd, (), (),
    observe_group_end(hook, true))
RANKTAPE_NCCL_HOOK(ncclGroupSimulateEnd, (ncclSimInfo_t* estimate), (estimate),
    observe_group_end(hook, false))

RANKTAPE_NCCL_HOOK(ncclRedOpCreatePreMulSum,
    (ncclRedOp_t* reduction, void* scalar, ncclDataType_t type, ncclScalarResidence_t residence,
     ncclComm_t comm),
    (reduction, scalar, type, residence, comm),
    observe_reduction_create(hook, reduction, comm))
RANKTAPE_NCCL_HOOK(ncclRedOpDestroy, (ncclRedOp_t reduction, ncclComm_t comm), (reduction, comm),
    observe_reduction_destroy(reduction, comm))

// I7: ways to communicate that the events cannot express.
RANKTAPE_NCCL_HOOK(ncclPutSignal,
    (const void* data, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
     size_t offset, int index, int context, unsigned flags, ncclComm_t comm, cudaStream_t stream),
    (data, count, type, peer, window, offset, index, context, flags, comm, stream),
    write_unmodelled(hook.name()))
RANKTAPE_NCCL_HOOK(ncclSignal,
    (int peer, int index, int context, unsigned flags, ncclComm_t comm, cudaStream_t stream),
    (peer, index, context, flags, comm, stream),
    write_unmodelled(hook.name()))
RANKTAPE_NCCL_HOOK(ncclWaitSignal,
    (int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm, cudaStream_t stream),
    (count, signals, comm, stream),
    write_unmodelled(hook.name()))
RANKTAPE_NCCL_HOOK(ncclDevCommCreate, (ncclComm_t comm, const void* requirements, void* output),
    (comm, requirements, output),
    write_unmodelled(hook.name()))
// clang-format on

}  // namespace ranktape::hooks
