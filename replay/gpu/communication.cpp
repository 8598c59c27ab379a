#include "replay/gpu/communication.hpp"

#include <thread>

namespace ranktape::gpu {
namespace {

ncclConfig_t config_for(bool is_blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = is_blocking ? 1 : 0;
  return config;
}

}  // namespace

Communication::Communication(const Libraries& api, const Script& script, const Devices& devices,
                             const Payloads& payloads, const Board& board)
    : api_(api), script_(script), devices_(devices), payloads_(payloads), board_(board) {
  for (const auto& [id, member] : script.comms) {
    Communicator& comm = comms_[id];
    if (!member.is_aborted) continue;
    devices.select(member.device);
    api.check(api.cudaEventCreateWithFlags(&comm.launched, cudaEventDisableTiming));
  }
}

// C1: waits only when the communicator is next needed, as the job must have.
ncclComm_t Communication::ready(CommId id) {
  Communicator& comm = comms_.at(id);
  devices_.select(script_.comms.at(id).device);
  if (comm.is_busy) {
    poll_until([&] {
      ncclComm_t handle = std::atomic_ref(comm.handle).load();
      ncclResult_t state = ncclInProgress;
      if (handle != nullptr) api_.check(api_.ncclCommGetAsyncError(handle, &state));
      api_.check(state);
      return state == ncclSuccess;
    });
    comm.is_busy = false;
  }
  return comm.handle;
}

// The trace does not say how far an abort let the work get. Waiting keeps the digest the same in
// every run, and shows the hang that a watchdog's abort had ended.
void Communication::wait_for_work(CommId id) {
  api_.check(api_.cudaEventSynchronize(comms_.at(id).launched));
}

void Communication::reissue(const CommCreate& made) {
  const Membership& member = script_.comms.at(made.comm);
  Communicator& comm = comms_.at(made.comm);
  ncclConfig_t config = config_for(made.is_blocking);
  devices_.select(member.device);
  comm.is_busy = true;
  api_.check(api_.ncclCommInitRankConfig(&comm.handle, made.size,
                                         board_.unique_ids[member.unique_id], made.rank, &config));
}

void Communication::reissue(const CommSplit& split) {
  static ncclComm_t no_child = nullptr;  // outlives a call that finishes later
  ncclComm_t parent = ready(split.parent);
  comms_.at(split.parent).is_busy = true;
  if (split.comm != 0) comms_.at(split.comm).is_busy = true;
  ncclComm_t* child = split.comm != 0 ? &comms_.at(split.comm).handle : &no_child;
  api_.check(api_.ncclCommSplit(parent, split.color, split.key, child, nullptr));
}

void Communication::reissue(const CommShrink& shrink) {
  ncclComm_t parent = ready(shrink.parent);
  if (shrink.aborts_parent) wait_for_work(shrink.parent);
  Communicator& child = comms_.at(shrink.comm);
  comms_.at(shrink.parent).is_busy = true;
  child.is_busy = true;
  std::vector<int> excluded = shrink.excluded;  // C3: NCCL sorts it
  api_.check(api_.ncclCommShrink(parent, excluded.data(), static_cast<int>(excluded.size()),
                                 &child.handle, nullptr,
                                 shrink.aborts_parent ? NCCL_SHRINK_ABORT : NCCL_SHRINK_DEFAULT));
}

void Communication::reissue(const CommEnd& end) {
  ncclComm_t handle = ready(end.comm);
  Communicator& comm = comms_.at(end.comm);
  comm.is_busy = true;
  if (end.ending == Ending::finalize) return api_.check(api_.ncclCommFinalize(handle));
  if (end.ending != Ending::destroy) wait_for_work(end.comm);
  // With no work left, a revoke has nothing to stop.
  if (end.ending == Ending::revoke || comm.is_freed.exchange(true)) return;
  api_.check(end.ending == Ending::abort ? api_.ncclCommAbort(handle)
                                         : api_.ncclCommDestroy(handle));
}

// All at once: an abort frees memory, and so may wait for another communicator's kernel (G12).
void Communication::abort_all() {
  std::vector<std::jthread> threads;
  for (auto& [id, comm] : comms_) {
    ncclComm_t handle = std::atomic_ref(comm.handle).load();
    if (handle == nullptr || comm.is_freed.exchange(true)) continue;
    threads.emplace_back([this, handle] { api_.ncclCommAbort(handle); });
  }
}

void Communication::start_group(OpenGroup& group) const {
  api_.check(api_.ncclGroupStart());
  ++group.depth;
}

void Communication::end_group(OpenGroup& group) {
  if (--group.depth > 0) return api_.check(api_.ncclGroupEnd());
  std::vector<std::unique_lock<std::mutex>> locks;
  locks.reserve(group.comms.size());
  for (const CommId id : group.comms) locks.emplace_back(comms_.at(id).launching);
  api_.check(api_.ncclGroupEnd());
  after_launch(group);
}

void Communication::call(std::size_t step, OpenGroup& group) {
  const Call& call = *script_.steps[step]->as<Call>();
  const std::lock_guard lock(comms_.at(call.comm).launching);
  ncclComm_t comm = ready(call.comm);
  issue(call, payloads_.fill(step), comm);
  group.comms.insert(call.comm);
  group.calls.push_back(step);
  if (group.depth == 0) after_launch(group);
}

// G2, C1: only now is the work in its streams, so that more can follow it.
void Communication::after_launch(OpenGroup& group) {
  for (const CommId id : group.comms) {
    comms_.at(id).is_busy = true;
    ready(id);
  }
  for (const std::size_t step : group.calls) {
    const Call& call = *script_.steps[step]->as<Call>();
    if (cudaEvent_t launched = comms_.at(call.comm).launched) {
      api_.check(api_.cudaEventRecord(launched, devices_.use(call.stream)));
    }
    payloads_.verify(step);
  }
  group = {};
}

void Communication::issue(const Call& call, Payloads::Pointers data, ncclComm_t comm) const {
  const Signature& signature = call.signature;
  const auto type = static_cast<ncclDataType_t>(to_nccl(signature.type));
  const std::size_t count = signature.count;
  const int peer = signature.peer;
  cudaStream_t stream = devices_.use(call.stream);

  const bool reduces = has_reduction(signature.function);
  const bool is_scaled = reduces && signature.reduction == Reduction::pre_mul_sum;
  ncclRedOp_t op = ncclSum;
  if (is_scaled) {
    const auto element = static_cast<kernels::Element>(type);
    std::uint64_t one = kernels::encode(kernels::moved_values(element, 0), 1);
    api_.check(api_.ncclRedOpCreatePreMulSum(&op, &one, type, ncclScalarHostImmediate, comm));
  } else if (reduces) {
    op = static_cast<ncclRedOp_t>(to_nccl(signature.reduction));
  }

  api_.check([&] {
    const auto [in, out] = data;
    switch (signature.function) {
      case Function::all_reduce: return api_.ncclAllReduce(in, out, count, type, op, comm, stream);
      case Function::broadcast: return api_.ncclBroadcast(in, out, count, type, peer, comm, stream);
      case Function::reduce: return api_.ncclReduce(in, out, count, type, op, peer, comm, stream);
      case Function::all_gather: return api_.ncclAllGather(in, out, count, type, comm, stream);
      case Function::reduce_scatter:
        return api_.ncclReduceScatter(in, out, count, type, op, comm, stream);
      case Function::all_to_all: return api_.ncclAlltoAll(in, out, count, type, comm, stream);
      case Function::gather: return api_.ncclGather(in, out, count, type, peer, comm, stream);
      case Function::scatter: return api_.ncclScatter(in, out, count, type, peer, comm, stream);
      case Function::send: return api_.ncclSend(in, count, type, peer, comm, stream);
      case Function::recv: return api_.ncclRecv(out, count, type, peer, comm, stream);
      default: return ncclInvalidArgument;
    }
  }());
  if (is_scaled) api_.check(api_.ncclRedOpDestroy(op, comm));  // M12: even within the group
}

}  // namespace ranktape::gpu
