// A small NCCL job, one process for each of three GPUs, with a fault of the caller's choosing.
//
//   ring healthy | count | skip | deadlock | kill | stall | forever
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr int kRanks = 3;
constexpr int kSteps = 5;
constexpr int kFaultyRank = 1;
constexpr int kFaultyStep = 3;
constexpr std::size_t kCount = 8;

void need(int result) {
  if (result == 0) return;
  std::fprintf(stderr, "a call failed with %d\n", result);
  std::exit(10);
}

void run_rank(int rank, const ncclUniqueId& id, std::string_view fault) {
  need(cudaSetDevice(rank));
  ncclComm_t comm = nullptr;
  need(ncclCommInitRank(&comm, kRanks, id, rank));
  void* buffer = nullptr;
  need(cudaMalloc(&buffer, kCount * sizeof(float)));
  need(cudaMemset(buffer, 0, kCount * sizeof(float)));

  for (int step = 0; step < kSteps || fault == "forever"; ++step) {
    const bool is_due = rank == kFaultyRank && step == kFaultyStep;
    if (is_due && fault == "skip") continue;
    if (is_due && fault == "stall") pause();
    if (fault == "deadlock" && step == kFaultyStep) {
      need(ncclSend(buffer, kCount, ncclFloat, (rank + 1) % kRanks, comm, nullptr));
      need(ncclRecv(buffer, kCount, ncclFloat, (rank + kRanks - 1) % kRanks, comm, nullptr));
    }
    const std::size_t count = is_due && fault == "count" ? kCount / 2 : kCount;
    need(ncclAllReduce(buffer, buffer, count, ncclFloat, ncclSum, comm, nullptr));
    need(cudaStreamSynchronize(nullptr));
    if (is_due && fault == "kill") raise(SIGKILL);
    if (is_due) std::puts("running");
    std::fflush(stdout);
    if (fault == "forever") usleep(10'000);
  }
  need(ncclCommDestroy(comm));
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view fault = count > 1 ? arguments[1] : "healthy";
  std::array<int, 2> pipe_ends{};
  need(pipe(pipe_ends.data()));
  for (int rank = 0; rank < kRanks; ++rank) {
    if (fork() != 0) continue;
    setsid();  // as torchrun's workers do, out of reach of the terminal's Ctrl-C
    ncclUniqueId id{};
    if (rank == 0) {
      need(ncclGetUniqueId(&id));
      for (int peer = 1; peer < kRanks; ++peer)
        need(write(pipe_ends[1], &id, sizeof id) < 0 ? 1 : 0);
    } else {
      need(read(pipe_ends[0], &id, sizeof id) < 0 ? 1 : 0);
    }
    run_rank(rank, id, fault);
    return 0;
  }
  int worst = 0;
  for (int status = 0; wait(&status) > 0;) worst |= status;
  return worst == 0 ? 0 : 1;
}
