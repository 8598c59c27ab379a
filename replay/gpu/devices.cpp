#include "replay/gpu/devices.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "sim/streams.hpp"

namespace ranktape::gpu {

bool is_folded(const GpuMap& gpus) {
  std::set<int> seen;
  return !std::ranges::all_of(gpus,
                              [&](const auto& each) { return seen.insert(each.second).second; });
}

Devices::Devices(const Libraries& api, const Script& script, GpuMap gpus)
    : api_(api), script_(script), gpus_(std::move(gpus)), is_folded_(is_folded(gpus_)) {
  // The job's own work orders calls only where it ties blocking streams to the legacy one (S1).
  for (const auto& [id, stream] : script.streams) {
    const bool blocks =
        stream.kind == StreamKind::blocking || stream.kind == StreamKind::per_thread;
    if (!blocks || is_folded_ || scraps_.contains(stream.device)) continue;
    select(stream.device);
    api_.check(api_.cudaMalloc(&scraps_[stream.device], 1));
  }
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

void Devices::reissue(const Work& work) const {
  const StreamCreate& stream = script_.streams.at(work.stream);
  const auto scrap = scraps_.find(stream.device);
  if (scrap == scraps_.end() || stream.kind == StreamKind::non_blocking) return;
  api_.check(api_.cudaMemsetAsync(scrap->second, 0, 1, use(work.stream)));
}

}  // namespace ranktape::gpu
