// What the probes share: ranks that are forked processes, small GPU buffers, and a way to answer.
// It uses nothing but CUDA and NCCL, so a probe runs unchanged on real and on virtual GPUs.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <new>
#include <string>
#include <thread>
#include <vector>

namespace probe {

// For a call that is not in question. Both libraries say 0 for success.
inline void must(int result, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (result == 0) return;
  std::fprintf(stderr, "%s:%d: error %d\n", file, line, result);
  std::_Exit(1);
}

// A T that processes forked later share.
template <class T>
T& share() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  must(memory == MAP_FAILED ? 1 : 0);
  return *new (memory) T{};
}

inline void sleep_until(const std::function<bool()>& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

class Rank {
 public:
  struct Common {
    std::atomic<int> arrivals;
    ncclUniqueId id;
  };

  Rank(int its_index, int count, Common& common) : index(its_index), size(count), common_(common) {}

  // A barrier that involves no GPU.
  void meet() {
    ++common_.arrivals;
    ++meetings_;
    sleep_until([&] { return common_.arrivals >= meetings_ * size; });
  }

  ncclUniqueId agree_on_id() {
    if (index == 0) must(ncclGetUniqueId(&common_.id));
    meet();
    const ncclUniqueId id = common_.id;
    meet();
    return id;
  }

  ncclComm_t join() {
    ncclComm_t comm = nullptr;
    must(ncclCommInitRank(&comm, size, agree_on_id(), index));
    return comm;
  }

  // Prints "QUESTION RANK: TEXT".
  void answer(const char* question, const std::string& text) const {
    std::printf("%s %d: %s\n", question, index, text.c_str());
    std::fflush(stdout);
  }
  void answer(const char* question, ncclResult_t result) const {
    constexpr std::array kNames{"success",          "cuda",         "system", "internal",
                                "invalid argument", "invalid usage"};
    const auto number = static_cast<std::size_t>(result);
    answer(question, number < kNames.size() ? kNames[number] : std::to_string(number));
  }

  const int index;
  const int size;

 private:
  Common& common_;
  int meetings_ = 0;
};

enum class Hosts { one_each, the_same };

// Runs `body` in `count` processes, all on GPU 0, and returns a status for main. With a host each,
// NCCL lets them share it (O2).
inline int run_ranks(int count, const std::function<void(Rank&)>& body,
                     Hosts hosts = Hosts::one_each) {
  auto& common = share<Rank::Common>();
  for (int index = 0; index < count; ++index) {
    const pid_t pid = fork();
    must(pid < 0 ? 1 : 0);
    if (pid != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int host = hosts == Hosts::one_each ? index : 0;
    setenv("NCCL_HOSTID", ("probe-" + std::to_string(host)).c_str(), 1);
    must(cudaSetDevice(0));
    Rank rank(index, count, common);
    body(rank);
    std::exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  return 0;
}

inline cudaStream_t make_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t make_event() {
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return event;
}

// GPU memory that is never freed, since freeing may block (G12).
template <class T = int>
T* upload(const std::vector<T>& values) {
  T* memory = nullptr;
  must(cudaMalloc(&memory, values.size() * sizeof(T)));
  must(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  must(cudaDeviceSynchronize());  // S5
  return memory;
}

// Waits for the GPU, and gives "1 2 3".
inline std::string download(const void* memory, std::size_t count = 1) {
  std::vector<int> values(count);
  must(cudaDeviceSynchronize());
  must(cudaMemcpy(values.data(), memory, count * sizeof(int), cudaMemcpyDeviceToHost));
  std::string text;
  for (const int value : values) text += (text.empty() ? "" : " ") + std::to_string(value);
  return text;
}

}  // namespace probe
