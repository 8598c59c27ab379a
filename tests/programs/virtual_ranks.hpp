// What the programs that test the virtual GPUs' ordering share: checks, buffers, and ranks.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(...)                                                                  \
  do {                                                                               \
    if (!(__VA_ARGS__)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::_Exit(9);                                                                 \
    }                                                                                \
  } while (false)
#define OK(...) EXPECT((__VA_ARGS__) == 0)

using Floats = std::vector<float>;

// Device memory, filled before the constructor returns. It lasts until the process ends.
struct Buffer {
  explicit Buffer(const Floats& values) : count(values.size()) {
    OK(cudaMalloc(reinterpret_cast<void**>(&data), bytes()));
    OK(cudaMemcpy(data, values.data(), bytes(), cudaMemcpyHostToDevice));
    OK(cudaStreamSynchronize(nullptr));
  }

  std::size_t bytes() const { return count * sizeof(float); }

  Floats read(cudaStream_t stream) const {
    Floats values(count);
    OK(cudaMemcpyAsync(values.data(), data, bytes(), cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    return values;
  }

  std::size_t count;
  float* data = nullptr;
};

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaGraphExec_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));
  return executable;
}

inline cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& work) {
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  work();
  return end_capture(stream);
}

// C1
inline void await_readiness(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) OK(ncclCommGetAsyncError(comm, &state));
  OK(state);
}

struct Rank {
  int rank = 0;
  int size = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;

  void sum(const Buffer& buffer) const {
    OK(ncclAllReduce(buffer.data, buffer.data, buffer.count, ncclFloat, ncclSum, comm, stream));
  }
};

enum class Hosts { processes, threads };

// Runs `body` once for each of the first `size` GPUs.
inline void run_ranks(Hosts hosts, int size, const std::function<void(Rank&)>& body) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  const auto run = [&](int number) {
    Rank self{number, size};
    OK(cudaSetDevice(number));
    OK(ncclCommInitRank(&self.comm, size, id, number));
    self.stream = new_stream();
    body(self);
  };

  std::vector<std::jthread> threads;
  for (int number = 0; number < size; ++number) {
    if (hosts == Hosts::threads) {
      threads.emplace_back(run, number);
    } else if (fork() == 0) {
      run(number);
      std::exit(0);
    }
  }
  int failed_ranks = 0;
  for (int status = 0; wait(&status) > 0;) failed_ranks += status != 0 ? 1 : 0;
  EXPECT(failed_ranks == 0);
}

using Scenarios = std::map<std::string, std::function<void()>>;

// Runs the scenarios that the arguments name, and prints the name of each that passes.
inline int run_scenarios(const Scenarios& scenarios, int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    scenarios.at(argv[i])();
    std::printf("passed: %s\n", argv[i]);
    std::fflush(stdout);
  }
  return 0;
}
