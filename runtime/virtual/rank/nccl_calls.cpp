// NCCL's entry points for collectives, sends and receives.
#include <cstddef>
#include <string>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/injection.hpp"
#include "runtime/virtual/rank/nccl_entry.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "runtime/virtual/rank/streams.hpp"
#include "sim/calls.hpp"

namespace ranktape::ordering {
namespace {

struct Arguments {
  Function function;
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  int peer = kNoPeer;
  ncclRedOp_t op = ncclSum;
};

bool holds(const void* buffer, std::uint64_t elements, DataType type) {
  if (elements == 0) return true;
  const device::Memory memory = device::classify(buffer);
  return memory.kind != device::MemoryKind::kPageable &&
         elements <=
             (memory.base + memory.size - static_cast<const std::byte*>(buffer)) / size_of(type);
}

// NCCL does not check this (M2), but its kernel would fault, and ours would end the process.
bool has_valid_buffers(const Arguments& arguments, const Signature& signature,
                       const Communicator& communicator) {
  if (is_failure(check_arguments(signature, Backend::nccl, communicator.size))) return true;
  const BufferSizes sizes = buffer_sizes(signature, communicator.size, communicator.rank);
  return holds(arguments.input, sizes.send, signature.type) &&
         holds(arguments.output, sizes.receive, signature.type);
}

// "CUDA < 12.3 records it before launch", and so do we.
void record_launch(Locked& context, const ncclCollConfig_t* config, Stream& stream) {
  constexpr std::size_t kNeeded =
      offsetof(ncclCollConfig_t, launchCompletionEvent) + sizeof(cudaEvent_t);
  if (config != nullptr && config->size >= kNeeded && config->launchCompletionEvent != nullptr) {
    record_or_capture(context, context->event(config->launchCompletionEvent), stream, false);
  }
}

void issue(Locked& context, const Arguments& arguments, const ncclCollConfig_t* config = nullptr) {
  Call call{.signature = {.function = arguments.function,
                          .type = from_nccl_type(arguments.type),
                          .peer = arguments.peer,
                          .count = arguments.count},
            .send_address = reinterpret_cast<std::uint64_t>(arguments.input),
            .receive_address = reinterpret_cast<std::uint64_t>(arguments.output)};
  Signature& signature = call.signature;
  if (has_reduction(signature.function)) signature.reduction = from_nccl_reduction(arguments.op);

  if (device::is_hostile() && find_communicator(context, arguments.comm) != nullptr) {
    ncclResult_t state = ncclSuccess;
    RANKTAPE_NCCL_REENTER(context, ncclCommGetAsyncError, arguments.comm, &state);
  }

  // A call that we cannot accept still goes to the machine, without its communicator, so that it
  // fails its group too (G7).
  const char* cause = "the communicator is null, unknown, destroyed or not ready";
  protocol::Scalar scalar;
  if (const Communicator* target = find_communicator(context, arguments.comm);
      target != nullptr && meets_injected_fault(context, *target)) {
    context.await(context->ask(call));
    throw NcclFailure{ncclSystemError, "ranktape injected this failure"};
  }
  const Communicator* communicator = find_communicator(context, arguments.comm);
  if (communicator != nullptr && communicator->size != 0) {
    const auto made = communicator->reductions.find(arguments.op);
    if (made != communicator->reductions.end() && made->second.type == signature.type) {
      signature.reduction = Reduction::pre_mul_sum;
      scalar = made->second.scalar;
    } else if (arguments.op >= ncclNumOps) {
      signature.reduction = Reduction::invalid;
    }
    if (has_valid_buffers(arguments, signature, *communicator)) {
      const auto stream = context->stream(arguments.stream, communicator->device);  // S2
      if (device::is_hostile() && stream->device != communicator->device) {
        // S3: NCCL records events of the communicator's device in it.
        throw NcclFailure{ncclUnhandledCudaError, "the stream is not on the communicator's device"};
      }
      record_launch(context, config, *stream);
      if (!is_captured(*context, *stream)) {
        call.comm = communicator->id;
        call.stream = begin_issue(context, *stream);
        seed_queries(context, *stream, communicator->rank);
      } else if (!is_failure(check_arguments(signature, Backend::nccl, communicator->size))) {
        call.comm = communicator->id;
        return capture_call(context, *stream, {call, std::move(scalar), communicator});  // C7
      }
      cause = "the datatype, reduction, root or peer is not valid, or the call is not valid here";
    } else {
      cause = "a buffer is not memory that the GPU can reach, or is too short for the count";
    }
  }
  require_success(context.await(context->ask(call, {}, std::move(scalar))).result, cause);
}

void broadcast_in_place(Locked& context, const Arguments& call) {
  if (!device::is_hostile()) return issue(context, call);
  const ncclResult_t result =
      RANKTAPE_NCCL_REENTER(context, ncclBroadcast, call.input, call.output, call.count, call.type,
                            call.peer, call.comm, call.stream);
  if (result != ncclSuccess) throw NcclFailure{result, ncclGetLastError(call.comm)};
}

// M12
void create_pre_mul_sum(Communicator& communicator, ncclRedOp_t* op, const void* scalar,
                        DataType type, ncclScalarResidence_t residence) {
  require_argument(op != nullptr && scalar != nullptr, "a pointer is null");
  require_argument(size_of(type) != 0, "the datatype is not valid");
  PreMulSum reduction{type};
  if (residence == ncclScalarHostImmediate) {
    reduction.scalar.bytes.assign(static_cast<const char*>(scalar), size_of(type));
  } else {
    require_argument(holds(scalar, 1, type), "the scalar is not in memory that the GPU can reach");
    reduction.scalar.address = reinterpret_cast<std::uint64_t>(scalar);
  }
  int handle = ncclNumOps;
  while (!communicator.reductions.try_emplace(handle, reduction).second) ++handle;
  *op = static_cast<ncclRedOp_t>(handle);
}

}  // namespace

// Defines a collective, and its twin that takes a configuration (I7).
#define COLLECTIVE(name, arguments, ...)                                                   \
  RANKTAPE_NCCL_ENTRY(name, (__VA_ARGS__, ncclComm_t comm, cudaStream_t stream),           \
                      issue(context, arguments))                                           \
  RANKTAPE_NCCL_ENTRY(                                                                     \
      name##Config,                                                                        \
      (__VA_ARGS__, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t* config), \
      issue(context, arguments, config))
#define BUFFERS const void *in, void *out, size_t count, ncclDataType_t type
#define CALL(function, ...) \
  (Arguments{Function::function, in, out, count, type, comm, stream, __VA_ARGS__})

// clang-format off
COLLECTIVE(ncclAllReduce, CALL(all_reduce, kNoPeer, op), BUFFERS, ncclRedOp_t op)
COLLECTIVE(ncclReduceScatter, CALL(reduce_scatter, kNoPeer, op), BUFFERS, ncclRedOp_t op)
COLLECTIVE(ncclReduce, CALL(reduce, root, op), BUFFERS, ncclRedOp_t op, int root)
COLLECTIVE(ncclBroadcast, CALL(broadcast, root), BUFFERS, int root)
COLLECTIVE(ncclGather, CALL(gather, root), BUFFERS, int root)
COLLECTIVE(ncclScatter, CALL(scatter, root), BUFFERS, int root)
COLLECTIVE(ncclAllGather, CALL(all_gather), BUFFERS)
COLLECTIVE(ncclAlltoAll, CALL(all_to_all), BUFFERS)

RANKTAPE_NCCL_ENTRY(ncclBcast,
    (void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream),
    broadcast_in_place(context, {Function::broadcast, buffer, buffer, count, type, comm, stream, root}))
RANKTAPE_NCCL_ENTRY(ncclSend,
    (const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream),
    issue(context, {Function::send, in, nullptr, count, type, comm, stream, peer}))
RANKTAPE_NCCL_ENTRY(ncclRecv,
    (void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream),
    issue(context, {Function::recv, nullptr, out, count, type, comm, stream, peer}))

RANKTAPE_NCCL_ENTRY(ncclRedOpCreatePreMulSum,
    (ncclRedOp_t* op, void* scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm),
    create_pre_mul_sum(communicator_of(context, comm), op, scalar, from_nccl_type(type), residence))
RANKTAPE_NCCL_ENTRY(ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm),
    require_argument(communicator_of(context, comm).reductions.erase(op) != 0,
                     "this communicator did not create the reduction"))
// clang-format on

}  // namespace ranktape::ordering
