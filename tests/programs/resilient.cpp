// Three ranks that wait with a timeout, and abort their communicator when a call fails or is late.
//
//   resilient restart   they exit, and the parent ends the rest and starts all again, once
//   resilient regroup   they go on in the same processes, with a new communicator
//   resilient skip      a rank whose call fails goes on with the next, which is a bug
//   resilient give-up   they exit, and so does the parent
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr int kRanks = 3;
constexpr std::size_t kSteps = 10;
constexpr int kAttempts = 2;
constexpr std::chrono::seconds kTimeout{2};

struct Rendezvous {
  ncclUniqueId id;
  std::atomic<bool> has_id;
};

void need(int result) {
  if (result != 0) std::abort();
}

bool finishes_in_time() {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (cudaStreamQuery(nullptr) != cudaSuccess) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    usleep(1000);
  }
  return true;
}

bool train(int rank, Rendezvous& rendezvous, bool skips) {
  if (rank == 0) {
    need(ncclGetUniqueId(&rendezvous.id));
    rendezvous.has_id = true;
  }
  while (!rendezvous.has_id) usleep(1000);
  need(cudaSetDevice(rank));
  ncclComm_t comm = nullptr;
  need(ncclCommInitRank(&comm, kRanks, rendezvous.id, rank));
  void* buffer = nullptr;
  need(cudaMalloc(&buffer, kSteps * sizeof(float)));
  need(cudaMemset(buffer, 0, kSteps * sizeof(float)));
  for (std::size_t step = 1; step <= kSteps; ++step) {
    const ncclResult_t result =
        ncclAllReduce(buffer, buffer, step, ncclFloat, ncclSum, comm, nullptr);
    if (skips) {
      need(cudaStreamSynchronize(nullptr));
    } else if (result != ncclSuccess || !finishes_in_time()) {
      need(ncclCommAbort(comm));
      need(cudaStreamSynchronize(nullptr));
      std::printf("rank %d aborted in step %zu\n", rank, step);
      std::fflush(stdout);
      return false;
    }
  }
  need(ncclCommDestroy(comm));
  std::printf("rank %d finished\n", rank);
  return true;
}

bool run_ranks(std::string_view mode, Rendezvous* rendezvous) {
  std::array<pid_t, kRanks> ranks{};
  for (int rank = 0; rank < kRanks; ++rank) {
    if ((ranks.at(rank) = fork()) != 0) continue;
    const bool has_trained = train(rank, rendezvous[0], mode == "skip") ||
                             (mode == "regroup" && train(rank, rendezvous[1], false));
    std::exit(has_trained ? 0 : 1);
  }
  bool has_failed = false;
  for (int status = 0, left = kRanks; left > 0; --left) {
    // The last rank may be the stalled one.
    if (has_failed && left == 1) kill(*std::max_element(ranks.begin(), ranks.end()), SIGKILL);
    std::replace(ranks.begin(), ranks.end(), wait(&status), 0);
    has_failed |= status != 0;
  }
  return !has_failed;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mode = count > 1 ? arguments[1] : "restart";
  auto* rendezvous =
      static_cast<Rendezvous*>(mmap(nullptr, kAttempts * sizeof(Rendezvous), PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  return run_ranks(mode, rendezvous) || (mode == "restart" && run_ranks(mode, rendezvous + 1)) ? 0
                                                                                               : 1;
}
