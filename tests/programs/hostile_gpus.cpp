// What ordinary virtual GPUs let pass, and hostile ones do not.
#include <dlfcn.h>

#include <csignal>

#include "tests/programs/virtual_ranks.hpp"

namespace {

int reentries = 0;

std::function<void()> on_two_gpus(const std::function<void(Rank&)>& body) {
  return [=] { run_ranks(Hosts::processes, 2, body); };
}

void host_reads_device_memory() {
  const Buffer buffer({7});
  std::signal(SIGSEGV, [](int) { std::_Exit(42); });
  EXPECT(*buffer.data == 7);
}

void host_reads_its_own_memory() {
  const Buffer buffer({7});
  float* pinned = nullptr;
  float* managed = nullptr;
  OK(cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(float)));
  OK(cudaMallocManaged(reinterpret_cast<void**>(&managed), sizeof(float)));
  OK(cudaMemcpy(pinned, buffer.data, sizeof(float), cudaMemcpyDefault));
  OK(cudaMemcpy(managed, pinned, sizeof(float), cudaMemcpyDefault));
  EXPECT(*pinned == 7 && *managed == 7);
}

// S3
void foreign_stream(Rank& self) {
  const Buffer buffer({1});
  OK(cudaSetDevice(1 - self.rank));
  EXPECT(ncclAllReduce(buffer.data, buffer.data, 1, ncclFloat, ncclSum, self.comm, new_stream()) ==
         ncclUnhandledCudaError);
}

// G12: rank 0 makes the call while its sum waits for rank 1, which first needs a sum that follows.
std::function<void()> between_two_sums(const std::function<void(const Buffer&)>& call) {
  return on_two_gpus([=](Rank& a) {
    Rank b = a;
    OK(ncclCommSplit(a.comm, 0, a.rank, &b.comm, nullptr));
    b.stream = new_stream();
    const Buffer on_a({1});
    const Buffer on_b({2});
    const Buffer spare({0, 0});
    if (a.rank == 0) {
      a.sum(on_a);
      call(spare);
    }
    b.sum(on_b);
    EXPECT(on_b.read(b.stream) == Floats{4});
    if (a.rank == 1) a.sum(on_a);
    EXPECT(on_a.read(a.stream) == Floats{2});
  });
}

template <class Result>
std::function<void()> allocating(Result (*allocate)(void**, std::size_t)) {
  return between_two_sums([=](const Buffer&) {
    void* memory = nullptr;
    OK(allocate(&memory, 4));
  });
}

cudaError_t allocate() {
  void* memory = nullptr;
  return cudaMalloc(&memory, 4);
}

cudaError_t allocate_elsewhere(cudaStreamCaptureMode mode) {
  cudaError_t error = cudaErrorUnknown;
  std::thread([&] {
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    error = allocate();
  }).join();
  return error;
}

// Whether the capture survives what is done during it.
bool survives(cudaStream_t stream, cudaStreamCaptureMode mode, const std::function<void()>& deed) {
  OK(cudaStreamBeginCapture(stream, mode));
  deed();
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  OK(cudaStreamIsCapturing(stream, &status));
  cudaGraph_t graph = nullptr;
  const cudaError_t end = cudaStreamEndCapture(stream, &graph);
  EXPECT(status ==
         (end == cudaSuccess ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusInvalidated));
  return end == cudaSuccess;
}

// S8
void captures() {
  constexpr auto kGlobal = cudaStreamCaptureModeGlobal;
  constexpr auto kLocal = cudaStreamCaptureModeThreadLocal;
  constexpr auto kRelaxed = cudaStreamCaptureModeRelaxed;
  constexpr auto kForbidden = cudaErrorStreamCaptureUnsupported;
  cudaStream_t apart = new_stream();
  cudaStream_t blocking = new_stream(cudaStreamDefault);
  const Buffer buffer({1});
  const auto clear = [&](cudaStream_t stream) {
    return cudaMemsetAsync(buffer.data, 0, 4, stream);
  };

  EXPECT(cudaStreamBeginCapture(cudaStreamLegacy, kGlobal) == kForbidden);
  EXPECT(survives(apart, kGlobal, [&] { OK(clear(cudaStreamLegacy)); }));
  EXPECT(!survives(blocking, kGlobal,
                   [&] { EXPECT(clear(cudaStreamLegacy) == cudaErrorStreamCaptureImplicit); }));
  EXPECT(survives(apart, kGlobal, [&] { OK(clear(apart)); }));

  EXPECT(!survives(apart, kLocal, [&] { EXPECT(allocate() == kForbidden); }));
  EXPECT(!survives(apart, kGlobal, [&] { EXPECT(cudaStreamQuery(blocking) == kForbidden); }));
  EXPECT(!survives(apart, kGlobal, [&] { EXPECT(allocate_elsewhere(kGlobal) == kForbidden); }));
  EXPECT(survives(apart, kGlobal, [&] { OK(allocate_elsewhere(kLocal)); }));
  EXPECT(survives(apart, kLocal, [&] { OK(allocate_elsewhere(kGlobal)); }));
  EXPECT(survives(apart, kRelaxed, [&] { OK(allocate()); }));
}

// S8: the recorder's own thread polls the sum meanwhile.
void capture_beside_a_sum(Rank& self) {
  const Buffer buffer({1});
  self.sum(buffer);
  EXPECT(survives(new_stream(), cudaStreamCaptureModeGlobal, [] { usleep(300'000); }));
  EXPECT(buffer.read(self.stream) == Floats{2});
}

// I5
void reentry() {
  ncclComm_t comm = nullptr;
  OK(ncclCommInitAll(&comm, 1, nullptr));
  const Buffer buffer({1});
  OK(ncclBcast(buffer.data, 1, ncclFloat, 0, comm, nullptr));
  EXPECT(buffer.read(nullptr) == Floats{1});
  std::printf("re-entered: %d\n", reentries);
}

template <class Function, class... Arguments>
ncclResult_t count_and_forward(const char* name, Arguments... arguments) {
  ++reentries;
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// The program interposes on these, in front of the recorder.
#define INTERPOSE(name, parameters, ...)                          \
  [[gnu::visibility("default")]] ncclResult_t name parameters {   \
    return count_and_forward<decltype(name)>(#name, __VA_ARGS__); \
  }
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
INTERPOSE(ncclGetUniqueId, (ncclUniqueId * id), id)
INTERPOSE(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* error), comm, error)
INTERPOSE(ncclBroadcast,
          (const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
           cudaStream_t stream),
          in, out, count, type, root, comm, stream)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) {
  const auto fill = [](const Buffer& spare) { OK(cudaMemset(spare.data, 0, 4)); };
  const auto copy = [](const Buffer& spare) {
    OK(cudaMemcpy(spare.data, spare.data + 1, 4, cudaMemcpyDefault));
  };
  return run_scenarios({{"host_reads_device_memory", host_reads_device_memory},
                        {"host_reads_its_own_memory", host_reads_its_own_memory},
                        {"foreign_stream", on_two_gpus(foreign_stream)},
                        {"nothing", between_two_sums([](const Buffer&) {})},
                        {"cudaMalloc", allocating<cudaError_t>(cudaMalloc)},
                        {"cudaMallocHost", allocating<cudaError_t>(cudaMallocHost)},
                        {"ncclMemAlloc", allocating(ncclMemAlloc)},
                        {"cudaMemset", between_two_sums(fill)},
                        {"cudaMemcpy", between_two_sums(copy)},
                        {"captures", captures},
                        {"capture_beside_a_sum", on_two_gpus(capture_beside_a_sum)},
                        {"reentry", reentry}},
                       argc, argv);
}
