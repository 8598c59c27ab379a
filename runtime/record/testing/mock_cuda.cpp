// MOCK_VERSION tells the copies apart. Handles are small numbers, and the lowest free one is used.
#include <driver_types.h>
#include <vector_types.h>

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "runtime/record/testing/mock.hpp"

namespace {

using ranktape::mock::kRefused;
using ranktape::mock::print_call;
using Handle = std::uintptr_t;

struct MockEvent {
  int device = 0;
  bool is_held = false;
};

std::mutex mutex;
// Never destroyed, since threads may call while the process exits.
auto& stream_flags = *new std::map<Handle, unsigned>;
auto& events = *new std::map<Handle, MockEvent>;
auto& capturing = *new std::set<Handle>;
bool is_device_held = false;
int records = 0;
std::atomic<int> queries = 0;
thread_local int last_error = cudaSuccess;
thread_local int current_device = 0;

int fail(int error) { return last_error = error; }
int answer(unsigned first) { return first == kRefused ? fail(cudaErrorInvalidValue) : 0; }

int launch(const char* name, unsigned kernel, dim3 grid, dim3 block, unsigned values,
           unsigned shared, unsigned stream) {
  print_call(name, {kernel, grid.x, grid.z, block.x, block.z, values, shared, stream}, 8);
  return answer(kernel);
}

int create_stream(Handle* stream, unsigned flags) {
  const std::lock_guard lock(mutex);
  for (*stream = 0x10; stream_flags.contains(*stream);) ++*stream;
  stream_flags[*stream] = flags;
  return 0;
}

int record(Handle event) {
  const std::lock_guard lock(mutex);
  if (events.at(event).device != current_device) return fail(cudaErrorInvalidResourceHandle);
  events.at(event).is_held = is_device_held;
  ++records;
  return 0;
}

}  // namespace

extern "C" {

void mock_hold_device(bool is_held) {
  const std::lock_guard lock(mutex);
  is_device_held = is_held;
  for (auto& [handle, event] : events) event.is_held = event.is_held && is_held;
}

void mock_await_query() {
  for (const int before = queries; queries == before;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

int mock_events_created() { return static_cast<int>(events.size()); }
int mock_events_recorded() { return records; }

int cudaRuntimeGetVersion(int* version) { return *version = MOCK_VERSION, 0; }
int cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
int cudaPeekAtLastError() { return last_error; }
int cudaGetDevice(int* device) { return *device = current_device, 0; }
int cudaSetDevice(int device) { return current_device = device, 0; }
int cudaThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }
int cudaDeviceSynchronize() { return std::printf("runtime %d\n", MOCK_VERSION), 0; }

int cudaDeviceGetPCIBusId(char* text, int length, int device) {
  std::snprintf(text, length, "0000:%02x:00.0", device);
  return 0;
}

int cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  if (address == ranktape::mock::kIndescribable) return fail(cudaErrorInvalidDevice);
  attributes->device = 1;
  attributes->type = cudaMemoryTypeUnregistered;
  if (address == ranktape::mock::kDevice) attributes->type = cudaMemoryTypeDevice;
  if (address == ranktape::mock::kPinned) attributes->type = cudaMemoryTypeHost;
  return 0;
}

int cudaStreamCreate(Handle* stream) { return create_stream(stream, 0); }
int cudaStreamCreateWithFlags(Handle* stream, unsigned flags) {
  return create_stream(stream, flags);
}
int cudaStreamCreateWithPriority(Handle* stream, unsigned flags, int /*priority*/) {
  return create_stream(stream, flags);
}

int cudaStreamDestroy(Handle stream) {
  const std::lock_guard lock(mutex);
  return stream_flags.erase(stream) == 1 ? 0 : fail(cudaErrorInvalidResourceHandle);
}

int cudaStreamGetFlags(Handle stream, unsigned* flags) {
  const std::lock_guard lock(mutex);
  return *flags = stream_flags.at(stream), 0;
}

int cudaStreamBeginCapture(Handle stream) { return capturing.insert(stream), 0; }
int cudaStreamEndCapture(Handle stream, Handle* graph) {
  return capturing.erase(stream), *graph = 0x200, 0;
}
int cudaGraphInstantiate(Handle* executable, Handle graph) { return *executable = graph + 1, 0; }
int cudaStreamIsCapturing(Handle stream, int* status) {
  return *status = static_cast<int>(capturing.contains(stream)), 0;
}

int cudaEventCreateWithFlags(Handle* event) {
  const std::lock_guard lock(mutex);
  *event = events.size() + 0x100;
  events[*event].device = current_device;
  return 0;
}

int cudaEventRecord(Handle event) { return record(event); }

int cudaEventQuery(Handle event) {
  const std::lock_guard lock(mutex);
  ++queries;
  return events.at(event).is_held ? fail(cudaErrorNotReady) : 0;
}

int cudaDeviceReset() {
  const std::lock_guard lock(mutex);
  events.clear();
  stream_flags.clear();
  return 0;
}

}  // extern "C"

#define MOCK(name, count) RANKTAPE_MOCK(name, count, answer(a))
#define MOCK_TWINS(name, suffix, count) MOCK(name, count) MOCK(name##suffix, count)
#define MOCK_LAUNCH(name)                                                                       \
  extern "C" int name(unsigned kernel, dim3 grid, dim3 block, unsigned values, unsigned shared, \
                      unsigned stream) {                                                        \
    return launch(#name, kernel, grid, block, values, shared, stream);                          \
  }

MOCK_LAUNCH(cudaLaunchKernel)
MOCK_LAUNCH(cudaLaunchKernel_ptsz)
MOCK_LAUNCH(cudaLaunchCooperativeKernel)
MOCK_LAUNCH(__cudaLaunchKernel)
RANKTAPE_MOCK(cudaLaunchKernelExC, 0, 0)
MOCK(cudaGraphLaunch, 2)
MOCK(cudaGraphNodeSetEnabled, 3)
MOCK(cudaLaunchHostFunc, 3)
MOCK(cudaLaunchHostFunc_v2, 4)
MOCK(cudaStreamAddCallback, 4)
MOCK(cudaMemset, 3)
MOCK(cudaMemsetAsync, 4)
MOCK(cudaMemset2D, 5)
MOCK(cudaMemset2DAsync, 6)
MOCK(cudaFree, 1)
MOCK(cudaFreeHost, 1)
MOCK(cudaFreeAsync, 2)
MOCK_TWINS(cudaMemcpy, _ptds, 4)
MOCK(cudaMemcpyAsync, 5)
MOCK(cudaMemcpyPeer, 5)
MOCK(cudaMemcpyPeerAsync, 6)
MOCK(cudaMemcpy2D, 7)
MOCK(cudaMemcpy2DAsync, 8)
MOCK(cudaMemcpyToSymbol, 5)
MOCK(cudaMemcpyToSymbolAsync, 6)
MOCK(cudaMemcpyFromSymbol, 5)
MOCK(cudaMemcpyFromSymbolAsync, 6)
MOCK(cudaEventRecordWithFlags, 3)
MOCK(cudaEventSynchronize, 1)
MOCK(cudaEventDestroy, 1)
MOCK(cudaStreamWaitEvent, 3)
MOCK_TWINS(cudaStreamSynchronize, _ptsz, 1)
MOCK(cudaStreamQuery, 1)
