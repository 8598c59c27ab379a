// Runs on the mock CUDA runtime.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <thread>

#include "runtime/record/testing/mock.hpp"
#include "runtime/record/testing/scenario.hpp"

extern "C" {
decltype(cudaLaunchKernel) cudaLaunchKernel_ptsz;
decltype(cudaMemcpy) cudaMemcpy_ptds;
decltype(cudaStreamSynchronize) cudaStreamSynchronize_ptsz;
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);
cudaError_t cudaLaunchHostFunc_v2(cudaStream_t, cudaHostFn_t, void*, unsigned);
}

namespace {

using namespace ranktape::mock;
using ranktape::scenario::print;

template <class Pointer>
Pointer fake(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);
}

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

cudaEvent_t make_event() {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, 0);
  return event;
}

void launch(cudaStream_t stream, std::uintptr_t kernel = 1) {
  cudaLaunchKernel(fake<void*>(kernel), {2, 3, 4}, {5, 6, 7}, fake<void**>(8), 9, stream);
}

SCENARIO(stream_handles) {
  cudaStream_t unused = make_stream();
  cudaStream_t stream = nullptr;
  cudaSetDevice(1);
  cudaStreamCreate(&stream);
  cudaSetDevice(0);
  launch(stream);
  cudaStreamDestroy(stream);
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1);  // the same handle
  launch(stream);
  cudaStreamDestroy(unused);

  void* runtime = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
  void* unhooked = dlvsym(runtime, "cudaStreamCreate", "libcudart.so.13");
  reinterpret_cast<decltype(&cudaStreamCreate)>(unhooked)(&stream);
  launch(stream);
}

SCENARIO(default_streams) {
  cudaStreamSynchronize(nullptr);
  cudaStreamSynchronize(cudaStreamLegacy);
  cudaStreamSynchronize_ptsz(cudaStreamLegacy);
  cudaStreamSynchronize_ptsz(nullptr);
  launch(cudaStreamPerThread);
  cudaMemcpy_ptds(kDevice, kDevice, 4, cudaMemcpyDeviceToDevice);
  std::thread([] { cudaLaunchKernel_ptsz(nullptr, {}, {}, nullptr, 0, nullptr); }).join();
  cudaSetDevice(1);
  launch(nullptr);
  launch(cudaStreamPerThread);
}

SCENARIO(events) {
  cudaStream_t one = make_stream();
  cudaStream_t other = make_stream();
  cudaEvent_t event = make_event();
  cudaStreamWaitEvent(other, event, 0);
  cudaEventSynchronize(event);
  cudaEventRecord(event, one);
  cudaStreamWaitEvent(other, event, 0);
  cudaEventRecordWithFlags(event, other, 0);
  cudaEventSynchronize(event);
  cudaEventDestroy(event);
  cudaEventRecord(event, one);  // as when the handle is handed out again
  cudaSetDevice(1);
  cudaDeviceSynchronize();
}

SCENARIO(queries) {
  cudaStream_t stream = make_stream();
  cudaEvent_t event = make_event();
  const auto poll = [&] {
    for (int tries = 0; tries < 3; ++tries) cudaEventQuery(event);
  };
  mock_hold_device(true);
  cudaEventRecord(event, stream);
  poll();
  launch(stream);
  mock_hold_device(false);
  poll();
  std::thread(poll).join();
  cudaEventRecord(event, stream);
  poll();
  for (int round = 0; round < 2; ++round) {
    launch(stream);
    cudaStreamQuery(stream);
    cudaStreamQuery(stream);
  }
}

SCENARIO(work) {
  cudaStream_t stream = make_stream();
  launch(stream);
  launch(stream);
  cudaLaunchCooperativeKernel(kDevice, {2, 3, 4}, {5, 6, 7}, fake<void**>(8), 9, stream);
  cudaGraphLaunch(fake<cudaGraphExec_t>(1), stream);
  __cudaLaunchKernel(fake<cudaKernel_t>(1), {2, 3, 4}, {5, 6, 7}, fake<void**>(8), 9, stream);
  launch(stream, kRefused);
  cudaLaunchConfig_t config{.stream = stream};
  cudaLaunchKernelExC(&config, kDevice, nullptr);
  cudaLaunchHostFunc(stream, fake<cudaHostFn_t>(1), kPinned);
  cudaLaunchHostFunc_v2(stream, fake<cudaHostFn_t>(1), kPinned, 2);
  cudaStreamAddCallback(stream, fake<cudaStreamCallback_t>(1), kPinned, 2);
  cudaMemsetAsync(kDevice, 1, 2, stream);
  cudaMemset2DAsync(kDevice, 1, 2, 3, 4, stream);
  cudaFreeAsync(kDevice, stream);
  cudaMemset(kDevice, 1, 2);
  cudaMemset2D(kDevice, 1, 2, 3, 4);
  cudaFree(nullptr);
  cudaFree(kDevice);
  cudaFreeHost(kPinned);
}

SCENARIO(copies) {
  cudaStream_t stream = make_stream();
  cudaMemcpyAsync(kDevice, kPinned, 1, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(kPageable, kDevice, 2, cudaMemcpyDefault, stream);
  cudaMemcpyAsync(kPinned, kPinned, 3, cudaMemcpyHostToHost, stream);
  cudaMemcpyAsync(kDevice, kPinned, 0, cudaMemcpyHostToDevice, stream);
  cudaMemcpyPeerAsync(kDevice, 1, kIndescribable, 2, 4, stream);
  cudaMemcpy2DAsync(kPinned, 8, kDevice, 9, 2, 3, cudaMemcpyDefault, stream);
  cudaMemcpyToSymbolAsync(kPageable, kPinned, 7, 8, cudaMemcpyDefault, stream);
  cudaMemcpyFromSymbolAsync(kPinned, kPageable, 8, 9, cudaMemcpyDefault, stream);
  cudaMemcpy(kPinned, kDevice, 9, cudaMemcpyDeviceToHost);
  cudaMemcpyPeer(kDevice, 1, kIndescribable, 2, 10);
  cudaMemcpy2D(kDevice, 20, kPageable, 30, 11, 1, cudaMemcpyDefault);
  cudaMemcpyToSymbol(kPinned, kPageable, 12, 8, cudaMemcpyDefault);
  cudaMemcpyFromSymbol(kPageable, kPinned, 13, 8, cudaMemcpyDefault);
}

// To describe this address is a call of the recorder's own that fails.
SCENARIO(last_error) {
  const auto copy = [] { cudaMemcpy(kIndescribable, kDevice, 4, cudaMemcpyDefault); };
  copy();
  print(cudaGetLastError());
  launch(nullptr, kRefused);
  copy();
  print(cudaPeekAtLastError());
  copy();
  print(cudaGetLastError());
  print(cudaGetLastError());
  launch(nullptr, kRefused);
  copy();
  cudaStreamDestroy(fake<cudaStream_t>(0x99));
  print(cudaGetLastError());
  print(cudaGetLastError());
}

}  // namespace

int main(int argc, char** argv) { return ranktape::scenario::run(argc, argv); }
