// Two ranks make each kind of call that the recorder hooks and that virtual GPUs carry out.
// tests/test_recording.py lists the tape that must result. With the argument "kill", each rank
// instead makes many calls, and rank 1 makes one more and dies by SIGKILL.
#include <array>
#include <csignal>
#include <string_view>

#include "tests/programs/virtual_ranks.hpp"

namespace {

void use_cuda(const Rank& self, float* device) {
  std::array<float, 2> pageable{};
  void* pinned = nullptr;
  cudaEvent_t event = nullptr;
  cudaStream_t side = new_stream(cudaStreamDefault);
  OK(cudaMallocHost(&pinned, 8));
  OK(cudaEventCreate(&event));

  OK(cudaMemset(device, 0, 64));
  OK(cudaMemcpy(device, pageable.data(), 8, cudaMemcpyDefault));
  OK(cudaMemcpyAsync(pinned, device, 8, cudaMemcpyDefault, side));
  OK(cudaLaunchHostFunc(
      side, [](void*) {}, nullptr));
  OK(cudaEventRecord(event, side));
  OK(cudaStreamWaitEvent(self.stream, event, 0));
  OK(cudaEventSynchronize(event));
  OK(cudaEventQuery(event));
  OK(cudaEventQuery(event));
  OK(cudaStreamSynchronize(cudaStreamPerThread));
  OK(cudaEventDestroy(event));
  OK(cudaStreamDestroy(side));
  OK(cudaFreeHost(pinned));
}

void communicate(const Rank& self, float* in, float* out) {
  const auto [rank, size, comm, stream] = self;
  OK(ncclAllReduce(in, out, 1, ncclFloat, ncclSum, comm, stream));
  OK(ncclBroadcast(in, out, 2, ncclFloat, 1, comm, stream));
  OK(ncclBcast(in, 3, ncclFloat, 0, comm, stream));
  OK(ncclReduce(in, out, 4, ncclFloat, ncclMax, 1, comm, stream));
  OK(ncclAllGather(in, out, 5, ncclFloat, comm, stream));
  OK(ncclReduceScatter(in, out, 6, ncclFloat, ncclAvg, comm, stream));
  OK(ncclAlltoAll(in, out, 7, ncclFloat, comm, stream));
  OK(ncclGather(in, out, 8, ncclFloat, 0, comm, stream));
  OK(ncclScatter(in, out, 9, ncclFloat, 1, comm, stream));

  float scale = 2;
  ncclRedOp_t scaled_sum = ncclSum;
  OK(ncclRedOpCreatePreMulSum(&scaled_sum, &scale, ncclFloat, ncclScalarHostImmediate, comm));
  OK(ncclAllReduceConfig(in, out, 10, ncclFloat, scaled_sum, comm, stream, nullptr));
  OK(ncclRedOpDestroy(scaled_sum, comm));

  OK(ncclGroupStart());
  OK(ncclSend(in, 11, ncclFloat, 1 - rank, comm, stream));
  OK(ncclRecv(out, 11, ncclFloat, 1 - rank, comm, stream));
  OK(ncclGroupEnd());
  while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
}

void use_everything(const Rank& self) {
  constexpr std::size_t kElements = 32;
  float* device = nullptr;
  OK(cudaMalloc(&device, 2 * kElements * sizeof(float)));
  use_cuda(self, device);
  communicate(self, device, device + kElements);

  ncclComm_t child = nullptr;
  OK(ncclCommSplit(self.comm, 0, -self.rank, &child, nullptr));
  OK(ncclAllReduce(device, device, 12, ncclFloat, ncclSum, child, self.stream));
  OK(ncclCommFinalize(child));
  OK(ncclCommDestroy(child));
  OK(cudaDeviceSynchronize());
  OK(ncclCommAbort(self.comm));
  OK(cudaFree(device));
}

void die_midway(const Rank& self) {
  constexpr std::size_t kCalls = 2000;
  const Buffer buffer{Floats(kCalls)};
  for (std::size_t count = 1; count <= kCalls; ++count) {
    OK(ncclBcast(buffer.data, count, ncclInt8, 0, self.comm, self.stream));
  }
  OK(cudaStreamSynchronize(self.stream));
  if (self.rank == 0) return;
  OK(ncclBcast(buffer.data, kCalls + 1, ncclInt8, 0, self.comm, self.stream));
  std::raise(SIGKILL);
}

}  // namespace

int main(int argc, char** argv) {
  const bool kills = argc > 1 && std::string_view(argv[1]) == "kill";
  run_ranks(Hosts::processes, 2, kills ? die_midway : use_everything);
}
