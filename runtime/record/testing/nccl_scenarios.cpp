// Runs on the mock NCCL and the mock CUDA runtime. A call is known by its count.
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "runtime/record/testing/mock.hpp"
#include "runtime/record/testing/scenario.hpp"

extern "C" ncclResult_t ncclDevCommCreate(ncclComm_t, const void*, void*);

namespace {

using namespace ranktape::mock;
using ranktape::scenario::print;

ncclComm_t make_comm(int blocking = 1) {
  ncclComm_t comm = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  ncclCommInitRankConfig(&comm, 4, {}, 1, &config);
  return comm;
}

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

void gather(ncclComm_t comm, std::size_t count, cudaStream_t stream = nullptr) {
  ncclAllGather(kDevice, kPinned, count, ncclInt8, comm, stream);
}

void print_state(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(comm, &state);
  print(state);
}

SCENARIO(reused_handles) {
  ncclComm_t comm = make_comm();
  cudaStream_t stream = make_stream();
  gather(comm, 1, stream);
  gather(comm, 2, stream);
  cudaStreamDestroy(stream);
  print(make_stream() == stream);
  gather(comm, 3, stream);
  mock_reuse_latest_handle();  // as if the first had been destroyed out of the recorder's sight
  print(make_comm() == comm);
  gather(comm, 4, stream);
}

SCENARIO(collectives) {
  ncclComm_t comm = make_comm();
  cudaStream_t stream = make_stream();
  void* const in = kDevice;
  void* const out = kPinned;
  ncclAllReduce(in, out, 1, ncclFloat, ncclMax, comm, stream);
  ncclBroadcast(in, out, 2, ncclHalf, 3, comm, stream);
  ncclReduce(in, out, 3, ncclDouble, ncclAvg, 2, comm, stream);
  ncclAllGather(in, out, 4, ncclUint8, comm, stream);
  ncclReduceScatter(in, out, 5, ncclInt, ncclProd, comm, stream);
  ncclAlltoAll(in, out, 6, ncclBfloat16, comm, stream);
  ncclGather(in, out, 7, ncclInt64, 1, comm, stream);
  ncclScatter(in, out, 8, ncclInt64, 0, comm, stream);
  ncclAllReduceConfig(in, out, 1, ncclFloat, ncclMax, comm, stream, nullptr);
  ncclBroadcastConfig(in, out, 2, ncclHalf, 3, comm, stream, nullptr);
  ncclReduceConfig(in, out, 3, ncclDouble, ncclAvg, 2, comm, stream, nullptr);
  ncclAllGatherConfig(in, out, 4, ncclUint8, comm, stream, nullptr);
  ncclReduceScatterConfig(in, out, 5, ncclInt, ncclProd, comm, stream, nullptr);
  ncclAlltoAllConfig(in, out, 6, ncclBfloat16, comm, stream, nullptr);
  ncclGatherConfig(in, out, 7, ncclInt64, 1, comm, stream, nullptr);
  ncclScatterConfig(in, out, 8, ncclInt64, 0, comm, stream, nullptr);
  ncclBcast(in, 9, ncclFloat, 2, comm, stream);
  ncclSend(in, 10, ncclFloat, 0, comm, stream);
  ncclRecv(out, 11, ncclFloat, 3, comm, stream);
}

SCENARIO(pre_mul_sum) {
  ncclComm_t comm = make_comm();
  ncclRedOp_t reduction = ncclSum;
  ncclRedOpCreatePreMulSum(&reduction, kDevice, ncclFloat, ncclScalarDevice, comm);
  ncclAllReduce(kDevice, kDevice, 1, ncclFloat, reduction, comm, nullptr);
  ncclRedOpDestroy(reduction, comm);
  ncclAllReduce(kDevice, kDevice, 2, ncclFloat, reduction, comm, nullptr);
}

SCENARIO(creations) {
  std::array<ncclUniqueId, 2> ids{{{"one"}, {"other"}}};
  std::array<ncclComm_t, 2> comms{};
  const std::array devices{1, 0};
  ncclCommInitRank(&comms[0], 4, ids[0], 1);
  ncclCommInitRankScalable(&comms[0], 4, 2, ids.size(), ids.data(), nullptr);
  ncclCommInitRank(&comms[0], 4, ids[1], 3);
  ncclCommInitAll(comms.data(), comms.size(), devices.data());
  gather(comms[0], 1);
  gather(comms[1], 2);
  int device = -1;
  cudaGetDevice(&device);
  print(device);
}

SCENARIO(one_communicator_on_two_devices) {
  std::array<ncclComm_t, 2> comms{};
  ncclGroupStart();
  for (int rank = 0; rank < 2; ++rank) {
    cudaSetDevice(rank);
    ncclCommInitRank(&comms[rank], 2, {}, rank);
  }
  ncclGroupEnd();
}

SCENARIO(children) {
  ncclComm_t parent = make_comm();
  ncclComm_t child = nullptr;
  ncclCommSplit(parent, NCCL_SPLIT_NOCOLOR, 0, &child, nullptr);
  ncclCommSplit(parent, 5, 1, &child, nullptr);
  ncclGroupStart();
  ncclCommSplit(parent, 6, 0, &child, nullptr);
  ncclGroupEnd();
  gather(child, 1);
  int excluded = 3;
  ncclCommShrink(parent, &excluded, 1, &child, nullptr, NCCL_SHRINK_DEFAULT);
  ncclCommRevoke(parent, 0);
  ncclCommFinalize(child);
  ncclCommDestroy(child);
}

SCENARIO(late_children) {
  ncclComm_t parent = make_comm(0);
  mock_finish_in_progress(ncclSuccess);
  ncclComm_t output = nullptr;
  ncclCommSplit(parent, 5, 1, &output, nullptr);
  print_state(parent);
  mock_finish_in_progress(ncclSuccess);
  ncclComm_t first = output;
  ncclCommSplit(parent, 6, 0, &output, nullptr);  // overwrites the first child's handle
  mock_finish_in_progress(ncclSuccess);
  gather(output, 1);
  gather(first, 2);
}

SCENARIO(non_blocking) {
  ncclComm_t comm = make_comm(0);
  print_state(comm);
  mock_finish_in_progress(ncclSuccess);
  gather(comm, 1);
  print_state(comm);
  print(mock_events_recorded());
  mock_finish_in_progress(ncclSuccess);
  print_state(comm);
  print(mock_events_recorded());

  ncclGroupStart();
  gather(comm, 2);
  ncclGroupEnd();
  mock_finish_in_progress(ncclSuccess);
  gather(comm, 3);  // without having asked about the group
  mock_finish_in_progress(ncclSystemError);
  print_state(comm);
}

SCENARIO(grouped_completion) {
  ncclComm_t comm = make_comm();
  cudaStream_t stream = make_stream();
  ncclGroupStart();
  ncclGroupStart();
  gather(comm, 1);
  gather(comm, 2, stream);
  gather(comm, 3);
  ncclGroupEnd();
  print(mock_events_recorded());
  ncclGroupEnd();
  print(mock_events_recorded());

  ncclGroupStart();
  gather(comm, 4);
  ncclSend(reinterpret_cast<void*>(kRefused), 5, ncclInt8, 0, comm, nullptr);
  ncclGroupEnd();
  ncclGroupStart();
  gather(comm, 6);
  ncclGroupSimulateEnd(nullptr);
  gather(comm, 7);
}

SCENARIO(killed) {
  ncclComm_t comm = make_comm();
  gather(comm, 1);
  mock_hold_device(true);
  gather(comm, 2);
  mock_await_query();
  mock_await_query();
  std::raise(SIGKILL);
}

SCENARIO(aborted) {
  ncclComm_t comm = make_comm();
  ncclComm_t other = make_comm();
  gather(comm, 1);
  mock_hold_device(true);
  gather(comm, 2);
  gather(other, 3);
  ncclCommAbort(comm);
}

SCENARIO(event_pool) {
  for (int round = 0; round < 5; ++round) {
    ncclComm_t comm = make_comm();
    gather(comm, round);
    ncclCommDestroy(comm);
  }
  print(mock_events_created());
}

// The mock throws if it meets an event from before the reset.
SCENARIO(reset) {
  ncclComm_t comm = make_comm();
  gather(comm, 1);
  mock_hold_device(true);
  gather(comm, 2);
  cudaDeviceReset();
  mock_hold_device(false);
  gather(make_comm(), 3);
}

SCENARIO(forks_with_work_pending) {
  mock_hold_device(true);
  gather(make_comm(), 1);
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  waitpid(child, nullptr, 0);
  mock_hold_device(false);
}

SCENARIO(capture) {
  ncclComm_t comm = make_comm();
  cudaStream_t stream = make_stream();
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, 0);
  cudaEventRecord(event, stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaStreamWaitEvent(stream, event, 0);
  cudaLaunchKernel(kDevice, {}, {}, nullptr, 0, stream);
  cudaMemcpyAsync(kDevice, kPinned, 4, cudaMemcpyDefault, stream);
  gather(comm, 1, stream);
  gather(comm, 2, stream);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(make_stream(), event, 0);  // joins the capture
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  print(mock_events_recorded());
  gather(comm, 3, stream);
  cudaGraphLaunch(executable, stream);
  cudaGraphNodeSetEnabled(executable, nullptr, 0);
  cudaGraphLaunch(executable, stream);
}

SCENARIO(unmodelled) {
  ncclComm_t comm = make_comm();
  for (int round = 0; round < 2; ++round) {
    ncclComm_t grown = nullptr;
    ncclCommGrow(comm, 5, nullptr, 1, &grown, nullptr);
    gather(grown, 1);
    ncclCommDestroy(grown);
    ncclPutSignal(kDevice, 1, ncclInt, 3, nullptr, 4, 5, 6, 7, comm, cudaStreamPerThread);
    ncclSignal(1, 2, 3, 4, comm, nullptr);
    ncclWaitSignal(1, nullptr, comm, cudaStreamPerThread);
    ncclDevCommCreate(comm, kPinned, kDevice);
  }
}

}  // namespace

int main(int argc, char** argv) { return ranktape::scenario::run(argc, argv); }
