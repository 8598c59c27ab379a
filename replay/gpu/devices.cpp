#include "replay/gpu/devices.hpp"

#include <fmt/format.h>

#include <utility>

#include "sim/streams.hpp"

namespace ranktape::gpu {

Devices::Devices(const Libraries& api, const Script& script, GpuMap gpus,
                 std::span<std::uint32_t> cells)
    : api_(api),
      script_(script),
      gpus_(std::move(gpus)),
      is_folded_(is_folded(gpus_)),
      cells_(cells) {
  for (const auto& [device, gpu] : gpus_) {
    if (loaded_.contains(gpu)) continue;
    select(device);
    if (loaded_.empty()) {
      api_.check(api_.cudaHostRegister(cells.data(), cells.size_bytes(),
                                       cudaHostRegisterPortable | cudaHostRegisterMapped));
    }
    void* mapped = nullptr;
    api_.check(api_.cudaHostGetDevicePointer(&mapped, cells.data(), 0));
    loaded_.emplace(gpu, Gpu{KernelModule(api), static_cast<std::uint32_t*>(mapped)});
  }
  if (is_folded_) return;
  for (const auto& [id, stream] : script.streams) {
    loaded_.at(gpus_.at(stream.device)).has_blocking_stream |=
        stream.kind == StreamKind::blocking || stream.kind == StreamKind::per_thread;
  }
  for (const Event* step : script.steps) {
    const auto* freed = step->as<Free>();
    if (freed == nullptr) continue;
    select(freed->device);
    loaded_.at(gpus_.at(freed->device)).spares.push_back(allocate(1));
  }
}

void* Devices::allocate(std::uint64_t bytes) const {
  void* memory = nullptr;
  if (const cudaError_t error = api_.cudaMalloc(&memory, bytes); error != cudaSuccess) {
    throw std::runtime_error(
        fmt::format("cannot allocate {} bytes of GPU memory: {}; --max-bytes makes calls smaller",
                    bytes, api_.cudaGetErrorString(error)));
  }
  return memory;
}

void Devices::select(std::int32_t device) const {
  api_.check(api_.cudaSetDevice(gpus_.at(device)));
}

cudaStream_t Devices::use(StreamId stream) const {
  select(script_.streams.at(stream).device);
  const std::lock_guard lock(mutex_);
  return streams_.at(stream);
}

cudaEvent_t Devices::event(CudaEventId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = events_.find(id);
  return found == events_.end() ? nullptr : found->second;
}

void Devices::synchronize_all() const {
  for (const auto& [device, gpu] : gpus_) {
    select(device);
    api_.check(api_.cudaDeviceSynchronize());
  }
}

// Ranks that share a GPU must not meet in its legacy stream, so they get non-blocking ones only.
void Devices::reissue(const StreamCreate& made) {
  const StreamKind kind = is_folded_ ? StreamKind::non_blocking : made.kind;
  cudaStream_t handle = kind == StreamKind::legacy ? cudaStreamLegacy : cudaStreamPerThread;
  if (kind != StreamKind::legacy && kind != StreamKind::per_thread) {
    select(made.device);
    api_.check(api_.cudaStreamCreateWithFlags(
        &handle, kind == StreamKind::blocking ? cudaStreamDefault : cudaStreamNonBlocking));
  }
  const std::lock_guard lock(mutex_);
  streams_[made.stream] = handle;
}

void Devices::reissue(const StreamDestroy& end) {
  api_.check(api_.cudaStreamDestroy(use(end.stream)));
  const std::lock_guard lock(mutex_);
  streams_.erase(end.stream);
}

void Devices::reissue(const EventRecord& record) {
  cudaStream_t stream = use(record.stream);
  cudaEvent_t handle = event(record.event);
  if (handle == nullptr) {
    api_.check(api_.cudaEventCreateWithFlags(&handle, cudaEventDisableTiming));
    const std::lock_guard lock(mutex_);
    events_[record.event] = handle;
  }
  api_.check(api_.cudaEventRecord(handle, stream));
}

void Devices::reissue(const EventDestroy& end) {
  api_.check(api_.cudaEventDestroy(event(end.event)));
  const std::lock_guard lock(mutex_);
  events_.erase(end.event);
}

void Devices::reissue(const StreamWait& wait) const {
  api_.check(api_.cudaStreamWaitEvent(use(wait.stream), event(wait.event), 0));
}

void Devices::reissue(const Synchronize& wait) const {
  if (wait.target == Target::stream) {
    api_.check(api_.cudaStreamSynchronize(use(wait.id)));
  } else if (wait.target == Target::event) {
    api_.check(api_.cudaEventSynchronize(event(wait.id)));
  } else {
    synchronize_device(static_cast<std::int32_t>(wait.id));
  }
}

void Devices::synchronize_device(std::int32_t device) const {
  select(device);
  if (!is_folded_) return api_.check(api_.cudaDeviceSynchronize());
  std::unique_lock lock(mutex_);
  const std::map<StreamId, cudaStream_t> streams = streams_;
  lock.unlock();
  for (const auto& [id, handle] : streams) {
    if (script_.streams.at(id).device == device) api_.check(api_.cudaStreamSynchronize(handle));
  }
}

// S5: what is left of a copy is its turn in the stream, and the wait that it promises.
void Devices::reissue(const Copy& copy) const {
  reissue(Work{copy.stream});
  const sim::CopyWait wait = sim::wait_of(copy);
  if (wait == sim::CopyWait::for_stream || wait == sim::CopyWait::for_copy) {
    reissue(Synchronize{Target::stream, copy.stream});
  }
}

// The job's own work orders calls only where it ties blocking streams to the legacy one (S1). A
// kernel stands in for it, since a memset may block (G12).
void Devices::reissue(const Work& work) const {
  if (!gpu_of(work.stream).has_blocking_stream) return;
  if (script_.streams.at(work.stream).kind == StreamKind::non_blocking) return;
  launch(work.stream, kernels::Fill{});
}

// G12: what is left of a free is that it may wait for its GPU. On a folded one, that would be a
// wait for another rank.
void Devices::reissue(const Free& freed) {
  if (is_folded_) return;
  select(freed.device);
  std::unique_lock lock(mutex_);
  std::vector<void*>& spares = loaded_.at(gpus_.at(freed.device)).spares;
  void* spare = spares.back();
  spares.pop_back();
  lock.unlock();
  api_.check(api_.cudaFree(spare));
}

}  // namespace ranktape::gpu
