#include "runtime/record/streams.hpp"

#include <utility>

#include "runtime/record/lifetimes.hpp"
#include "runtime/record/own_calls.hpp"

namespace ranktape::hooks {
namespace {

StreamKind kind_from_flags(unsigned flags) {
  return (flags & cudaStreamNonBlocking) != 0 ? StreamKind::non_blocking : StreamKind::blocking;
}

std::shared_ptr<Stream> make_stream(cudaStream_t handle, int device, StreamKind kind) {
  auto stream = std::make_shared<Stream>();
  stream->handle = handle;
  stream->device = device;
  stream->kind = kind;
  return stream;
}

}  // namespace

Streams& streams() { return per_process<Streams>(); }

bool is_capturing(const Provider& runtime, const Stream& stream) {
  return stream.kind != StreamKind::legacy && OwnCuda(runtime).is_capturing(stream.handle);
}

void Streams::add(cudaStream_t handle, int device, unsigned flags) {
  const std::lock_guard lock(mutex_);
  auto& entry = streams_[{handle, 0, 0}];
  if (entry) entry->is_destroyed = true;  // out of our sight
  entry = make_stream(handle, device, kind_from_flags(flags));
}

std::shared_ptr<Stream> Streams::find(const Provider& runtime, cudaStream_t handle,
                                      std::optional<int> device) {
  const OwnCuda cuda(runtime);
  const auto likely_device = [&] { return device ? *device : cuda.device().value_or(0); };
  if (handle == nullptr) handle = cudaStreamLegacy;
  const bool is_per_thread = handle == cudaStreamPerThread;
  const bool is_default = is_per_thread || handle == cudaStreamLegacy;
  const Key key{handle, is_default ? likely_device() : 0, is_per_thread ? thread_serial() : 0};
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = streams_.find(key); found != streams_.end()) return found->second;
  }

  std::shared_ptr<Stream> stream;
  if (is_default) {
    const StreamKind kind = is_per_thread ? StreamKind::per_thread : StreamKind::legacy;
    stream = make_stream(handle, std::get<int>(key), kind);
  } else if (cuda.is_capturing(handle)) {
    // Other questions could spoil the capture, and nothing will be written for it.
    return make_stream(handle, 0, StreamKind::non_blocking);
  } else {
    // If its flags are not known, assume those that promise no order.
    stream = make_stream(handle, cuda.device_of(handle).value_or(likely_device()),
                         kind_from_flags(cuda.flags_of(handle).value_or(cudaStreamNonBlocking)));
  }
  const std::lock_guard lock(mutex_);
  return streams_.emplace(key, std::move(stream)).first->second;
}

StreamId Streams::number(const Provider& runtime, Stream& stream) {
  write_library(runtime);
  if (const StreamId id = stream.id.load()) return id;
  const std::lock_guard lock(mutex_);
  if (stream.id.load() == 0) {
    write_event(StreamCreate{++stream_count_, stream.device, stream.kind});
    stream.id = stream_count_;
  }
  return stream.id.load();
}

Issue Streams::issue(const std::shared_ptr<Stream>& stream) {
  if (stream->kind != StreamKind::non_blocking) ++issued_to_blocking_streams_;
  return Issue(stream);
}

std::shared_ptr<Queryable> Streams::find(cudaEvent_t handle) {
  const std::lock_guard lock(mutex_);
  const auto found = events_.find(handle);
  return found == events_.end() || found->second->is_captured ? nullptr : found->second;
}

Issue Streams::write_record(Hook& hook, cudaEvent_t handle, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  auto& event = events_[handle];
  if (!event) event = std::make_shared<CudaEvent>();
  if (event->id.load() == 0) event->id = ++event_count_;
  event->device = stream.device;
  event->is_captured = false;
  Issue record(event);
  hook.write(EventRecord{event->id.load(), stream.id.load()});
  return record;
}

void Streams::capture(cudaEvent_t handle) {
  const std::lock_guard lock(mutex_);
  auto& event = events_[handle];
  if (!event) event = std::make_shared<CudaEvent>();
  event->is_captured = true;
}

void Streams::destroy(Hook& hook, cudaStream_t handle) {
  if (handle == cudaStreamLegacy || handle == cudaStreamPerThread) return;
  std::unique_lock lock(mutex_);
  const auto entry = streams_.extract({handle, 0, 0});
  lock.unlock();
  if (!entry) return;
  entry.mapped()->is_destroyed = true;
  if (const StreamId id = entry.mapped()->id.load()) hook.write(StreamDestroy{id});
}

void Streams::destroy(Hook& hook, cudaEvent_t handle) {
  std::unique_lock lock(mutex_);
  const auto entry = events_.extract(handle);
  lock.unlock();
  if (!entry) return;
  if (const CudaEventId id = entry.mapped()->id.load()) hook.write(EventDestroy{id});
}

void Streams::forget_device(int device) {
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [device](const auto& entry) {
    Stream& stream = *entry.second;
    if (stream.device != device || stream.kind == StreamKind::legacy ||
        stream.kind == StreamKind::per_thread) {
      return false;
    }
    stream.is_destroyed = true;
    return true;
  });
  std::erase_if(events_, [device](const auto& entry) { return entry.second->device == device; });
}

// S1: the legacy stream is done only when the blocking streams are.
std::uint64_t Streams::progress_of(Target target, const Queryable& object) const {
  const bool is_legacy =
      target == Target::stream && static_cast<const Stream&>(object).kind == StreamKind::legacy;
  return is_legacy ? issued_to_blocking_streams_.load() : object.issued.load();
}

void Streams::observe_query(Hook& hook, Target target, std::shared_ptr<Queryable> object) {
  const std::uint64_t progress = progress_of(target, *object);
  if (progress == 0 || object->forwarded.load() != object->issued.load()) return;
  hook.on_return([this, &hook, target, progress, object = std::move(object)](Result result) {
    if (result != Result::success) return;
    if (target == Target::stream) number(hook.provider(), static_cast<Stream&>(*object));
    const std::lock_guard lock(mutex_);
    if (progress_of(target, *object) != progress) return;
    if (std::exchange(object->seen_done[thread_serial()], progress) == progress) return;
    write_event(QueryDone{target, object->id.load()});
  });
}

}  // namespace ranktape::hooks
