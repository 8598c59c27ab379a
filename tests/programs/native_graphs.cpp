// CUDA graphs that hold NCCL calls (C7), and the stream-ordered allocator.
#include <array>
#include <atomic>
#include <cstring>

#include "tests/programs/virtual_ranks.hpp"

namespace {

cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event, stream));
  return event;
}

void launches(Rank& self) {
  const Buffer buffer({1});
  cudaGraphExec_t graph = capture(self.stream, [&] { self.sum(buffer); });
  capture(self.stream, [&] { self.sum(buffer); });  // never launched
  EXPECT(buffer.read(self.stream) == Floats{1});
  OK(cudaGraphLaunch(graph, self.stream));
  self.sum(buffer);
  cudaStream_t other = new_stream();
  OK(cudaGraphLaunch(graph, other));
  OK(cudaGraphExecDestroy(graph));
  EXPECT(buffer.read(other) == Floats{8});
}

// A side stream copies the sum, and waits for it only if told to.
void branches(const Rank& self, bool waits) {
  const Buffer buffer({1});
  const Buffer copy({0});
  cudaStream_t side = new_stream();
  cudaGraphExec_t graph = capture(self.stream, [&] {
    OK(cudaStreamWaitEvent(side, record(self.stream)));
    self.sum(buffer);
    if (waits) OK(cudaStreamWaitEvent(side, record(self.stream)));
    OK(cudaMemcpyAsync(copy.data, buffer.data, 4, cudaMemcpyDefault, side));  // the branch's copy
    OK(cudaStreamWaitEvent(self.stream, record(side)));
  });
  for (int round = 0; round < 2; ++round) OK(cudaGraphLaunch(graph, self.stream));
  EXPECT(copy.read(self.stream) == Floats{4} || !waits);
}

void updated(Rank& self) {
  const Buffer first({1});
  const Buffer second({1, 2});
  cudaGraphExec_t executable = capture(self.stream, [&] { self.sum(first); });
  OK(cudaGraphLaunch(executable, self.stream));
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
  self.sum(second);
  OK(cudaStreamEndCapture(self.stream, &graph));
  cudaGraphExecUpdateResultInfo outcome{};
  OK(cudaGraphExecUpdate(executable, graph, &outcome));
  OK(cudaGraphLaunch(executable, self.stream));
  EXPECT(first.read(self.stream) == Floats{2} && second.read(self.stream) == Floats{2, 4});
}

// M17: the peers connected at the capture, so the first launch does not wait for the second.
void messages_from_one_thread() {
  std::array<ncclComm_t, 2> comms{};
  OK(ncclCommInitAll(comms.data(), 2, nullptr));
  std::vector<Buffer> buffers;
  std::vector<cudaStream_t> streams;
  for (const int gpu : {0, 1}) {
    OK(cudaSetDevice(gpu));
    buffers.emplace_back(Floats{gpu + 1.0F, 0});
    streams.push_back(new_stream());
  }
  for (cudaStream_t each : streams) OK(cudaStreamBeginCapture(each, cudaStreamCaptureModeGlobal));
  OK(ncclGroupStart());
  for (const int gpu : {0, 1}) {
    OK(ncclSend(buffers[gpu].data, 1, ncclFloat, 1 - gpu, comms.at(gpu), streams[gpu]));
    OK(ncclRecv(buffers[gpu].data + 1, 1, ncclFloat, 1 - gpu, comms.at(gpu), streams[gpu]));
  }
  OK(ncclGroupEnd());
  const std::array graphs = {end_capture(streams[0]), end_capture(streams[1])};
  for (const int gpu : {0, 1}) OK(cudaGraphLaunch(graphs.at(gpu), streams[gpu]));
  EXPECT(buffers[0].read(streams[0]) == Floats{1, 2} &&
         buffers[1].read(streams[1]) == Floats{2, 1});
}

// All ranks capture the same, so only the launches show the fault.
void other_graph(Rank& self) {
  const Buffer buffer({1});
  cudaGraphExec_t sum = capture(self.stream, [&] { self.sum(buffer); });
  cudaGraphExec_t broadcast = capture(self.stream, [&] {
    OK(ncclBcast(buffer.data, 1, ncclFloat, 0, self.comm, self.stream));  // the odd one
  });
  OK(cudaGraphLaunch(self.rank == 1 ? broadcast : sum, self.stream));
  OK(cudaStreamSynchronize(self.stream));
}

void misuse(Rank& self) {
  const Buffer buffer({1});
  cudaStream_t side = new_stream();
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
  OK(cudaStreamWaitEvent(side, record(self.stream)));
  Rank{self.rank, self.size, self.comm, side}.sum(buffer);
  EXPECT(cudaStreamEndCapture(self.stream, &graph) == cudaErrorStreamCaptureUnjoined);

  OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeRelaxed));
  self.sum(buffer);
  EXPECT(cudaStreamSynchronize(self.stream) == cudaErrorStreamCaptureUnsupported);
  EXPECT(cudaStreamEndCapture(self.stream, &graph) == cudaErrorStreamCaptureInvalidated);

  EXPECT(cudaGraphCreate(&graph, 0) == cudaErrorNotSupported);
  EXPECT(std::strstr(cudaGetErrorString(cudaErrorNotSupported), "cudaGraphCreate") != nullptr);
  self.sum(buffer);
  EXPECT(buffer.read(self.stream) == Floats{2});
}

void user_object(Rank& self) {
  static std::atomic<bool> is_destroyed = false;
  const Buffer buffer({1});
  cudaUserObject_t object = nullptr;
  OK(cudaUserObjectCreate(
      &object, nullptr, [](void*) { is_destroyed = true; }, 1, cudaUserObjectNoDestructorSync));
  cudaGraphExec_t executable = capture(self.stream, [&] {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    OK(cudaStreamGetCaptureInfo(self.stream, &status, nullptr, &graph));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    self.sum(buffer);
  });
  OK(cudaGraphLaunch(executable, self.stream));
  EXPECT(buffer.read(self.stream) == Floats{2} && !is_destroyed);
  OK(cudaGraphExecDestroy(executable));
  while (!is_destroyed) usleep(1000);
}

std::uint64_t pooled_bytes(int device) {
  cudaMemPool_t pool = nullptr;
  std::uint64_t bytes = 0;
  OK(cudaDeviceGetDefaultMemPool(&pool, device));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes));
  return bytes;
}

void pooled(Rank& self) {
  const Buffer buffer({1});
  const auto step = [&] {
    void* scratch = nullptr;
    OK(cudaMallocAsync(&scratch, 4, self.stream));
    OK(ncclAllReduce(buffer.data, scratch, 1, ncclFloat, ncclSum, self.comm, self.stream));
    OK(cudaMemcpyAsync(buffer.data, scratch, 4, cudaMemcpyDefault, self.stream));
    EXPECT(pooled_bytes(self.rank) == 4);
    OK(cudaFreeAsync(scratch, self.stream));
  };
  step();
  cudaGraphExec_t graph = capture(self.stream, step);
  for (int round = 0; round < 2; ++round) OK(cudaGraphLaunch(graph, self.stream));
  EXPECT(buffer.read(self.stream) == Floats{8});
  OK(cudaGraphExecDestroy(graph));
  EXPECT(pooled_bytes(self.rank) == 0);
}

// G12: if the free waited for the first sum, the second GPU would never get its call.
void free_between_gpus(bool is_pooled) {
  std::array<ncclComm_t, 2> comms{};
  OK(ncclCommInitAll(comms.data(), 2, nullptr));
  std::vector<Buffer> buffers;
  for (const int gpu : {0, 1}) {
    OK(cudaSetDevice(gpu));
    buffers.emplace_back(Floats{1});
  }
  OK(ncclGroupStart());
  for (const int gpu : {0, 1}) Rank{gpu, 2, comms.at(gpu)}.sum(buffers[gpu]);
  OK(ncclGroupEnd());
  void* spare = nullptr;
  OK(cudaSetDevice(0));
  OK(is_pooled ? cudaMallocAsync(&spare, 4, nullptr) : cudaMalloc(&spare, 4));
  OK(cudaDeviceSynchronize());
  Rank{0, 2, comms[0]}.sum(buffers[0]);
  OK(cudaFree(spare));
  Rank{1, 2, comms[1]}.sum(buffers[1]);
  EXPECT(buffers[0].read(nullptr) == Floats{4});
}

std::function<void()> on(int gpus, const std::function<void(Rank&)>& body) {
  return [=] { run_ranks(Hosts::processes, gpus, body); };
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios({{"launches", on(2, launches)},
                        {"branches", on(2, [](Rank& self) { branches(self, true); })},
                        {"racing_branches", on(2, [](Rank& self) { branches(self, false); })},
                        {"updated", on(2, updated)},
                        {"messages", messages_from_one_thread},
                        {"other_graph", on(3, other_graph)},
                        {"misuse", on(2, misuse)},
                        {"user_object", on(2, user_object)},
                        {"pooled", on(2, pooled)},
                        {"pooled_free", [] { free_between_gpus(true); }},
                        {"plain_free", [] { free_between_gpus(false); }}},
                       argc, argv);
}
