#include "runtime/virtual/rank/streams.hpp"

#include <utility>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/ordering.hpp"
#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"

namespace ranktape::ordering {
namespace {

bool wait_eagerly_for(Locked& context, Target target, std::uint32_t id,
                      bool may_look_ahead = false) {
  const protocol::WaitEagerly wait{
      .thread = context->thread_id(), .target = target, .id = id, .may_look_ahead = may_look_ahead};
  return context.await(context->connection().ask(wait)).result != Result::in_progress;
}

// Such work can be watched through host memory, by a host or a gate that demands nothing.
void run_unasked(Locked& context, Stream& stream, WorkKind kind, Task task) {
  const StreamId id = begin_issue(context, stream);
  context->ask(Work{id, kind}, std::move(task));
  context->connection().send(protocol::Peek{.target = Target::stream, .id = id, .demands = true});
}

}  // namespace

StreamId begin_issue(Locked& context, Stream& stream) {
  context->thread().issues_work = true;
  stream.polls.issued = Clock::now();
  stream.polls.is_overdue = false;
  return context->id_of(stream);
}

void run_now(Locked& context, const std::function<void()>& work) {
  context->thread().issues_work = true;
  context.while_unlocked(work);
}

void run_in_order(Locked& context, Stream& stream, WorkKind kind, Task task) {
  if (context->is_clear(stream)) return run_now(context, task.run);
  context->ask(Work{begin_issue(context, stream), kind}, std::move(task));
}

void record_event(Locked& context, CudaEvent& event, Stream& stream) {
  if (event.device != stream.device) throw CudaFailure{cudaErrorInvalidResourceHandle};  // S3
  context->thread().issues_work = true;
  ++event.records;
  event.captured = {};
  event.is_done = context->is_clear(stream);
  event.polls = stream.polls;
  event.calls_when_recorded = context->calls[stream.device].made;
  event.polls.issued = Clock::now();
  if (event.is_timed) event.time = std::make_shared<Clock::time_point>(event.polls.issued);
  if (event.is_done) return;

  const StreamId id = context->id_of(stream);
  if (event.is_timed) {
    context->ask(Work{id, WorkKind::kernel}, Task{[time = event.time] { *time = Clock::now(); }});
  }
  context->tell(EventRecord{context->id_of(event), id});
}

void make_stream_wait(Locked& context, Stream& stream, CudaEvent& event) {
  if (event.device != stream.device) {
    ++context->epoch(event.device);  // a wait for the other device will now cover this event
  } else if (event.polls.call > stream.polls.call) {
    stream.polls = event.polls;
  }
  if (event.is_done || !Context::has_pending()) return;
  context->tell(StreamWait{begin_issue(context, stream), event.id});
}

void synchronize_stream(Locked& context, Stream& stream) {
  require_uncaptured(*context, stream);
  if (!context->is_clear(stream)) {
    context.await(context->ask(Synchronize{Target::stream, context->id_of(stream)}));
  }
  ++context->epoch(stream.device);
}

void synchronize_event(Locked& context, CudaEvent& event) {
  require_uncaptured(*context, event);
  if (!event.is_done && Context::has_pending()) {
    const std::uint64_t record = event.records;
    context.await(context->ask(Synchronize{Target::event, event.id}));
    if (event.records == record) event.is_done = true;
  }
  ++context->epoch(event.device);
}

void synchronize_device(Locked& context, int device) {
  if (Context::has_pending()) {
    context.await(context->ask(Synchronize{Target::device, static_cast<std::uint32_t>(device)}));
  }
  ++context->epoch(device);
}

bool wait_eagerly(Locked& context, Stream& stream, bool may_look_ahead) {
  context->thread().issues_work = true;
  if (context->is_clear(stream)) return true;

  // An operation waits for more than its stream holds (S1), and so does a record.
  const StreamId id = context->id_of(stream);
  const CudaEventId marker = context->id_of(context->marker);
  context->tell(EventRecord{marker, id});
  const std::uint64_t submissions = context->submissions;
  if (!wait_eagerly_for(context, Target::event, marker, may_look_ahead)) return false;
  stream.clear_at = submissions;
  return true;
}

void wait_eagerly_for_device(Locked& context, int device) {
  if (Context::has_pending()) wait_eagerly_for(context, Target::device, device);
}

// Hostile rules always say that a free blocks.
void wait_if_hostile(Locked& context, int device, const char* call) {
  if (device::is_hostile() && Context::has_pending()) {
    context.await(context->ask_as_free(device, call));
  }
}

void launch_kernel(Locked& context, Stream& stream, const void* kernel, Task twin) {
  if (device::is_hostile()) {
    require(stream.device == device::current(), cudaErrorInvalidResourceHandle);
    if (context->loaded_kernels.emplace(stream.device, kernel).second && !device::loads_eagerly()) {
      wait_if_hostile(context, stream.device,
                      "a kernel's first launch (CUDA_MODULE_LOADING is not EAGER)");
    }
  }
  issue_or_capture(context, stream, [twin = std::move(twin)](Locked& later, Stream& lane) {
    run_unasked(later, lane, WorkKind::kernel, twin);
  });
}

void launch_host_function(Locked& context, Stream& stream, std::function<void()> function) {
  const auto run = [device = stream.device, function = std::move(function)] {
    ++Locked()->epoch(device);
    function();
  };
  issue_or_capture(context, stream, [run](Locked& later, Stream& lane) {
    run_unasked(later, lane, WorkKind::host_function, Task{run, true});
  });
}

}  // namespace ranktape::ordering

namespace ranktape {

void wait_before_free(int device) {
  using namespace ordering;
  if (!Context::has_pending()) return;
  try {
    Locked context;
    context.await(context->ask(Free{.device = device}));
  } catch (const Disconnected&) {
    return;  // without a coordinator, there is no work to wait for
  }
}

cudaError_t wait_if_hostile(int device, const char* call) {
  using namespace ordering;
  if (!device::is_hostile()) return cudaSuccess;
  return run_cuda_entry([&](Locked& context) { wait_if_hostile(context, device, call); });
}

void unmap_after_work(std::size_t bytes, std::function<void()> unmap) {
  using namespace ordering;
  if (!Context::has_pending()) return unmap();
  const Locked context;
  Connection& connection = context->connection();
  connection.send(protocol::Reclaim{connection.add_task({std::move(unmap)}),
                                    static_cast<std::uint32_t>(device::visible_count()), bytes});
}

}  // namespace ranktape

namespace {

int wait_for_stream(int device, void* stream, bool may_look_ahead) {
  using namespace ranktape::ordering;
  if (ranktape_virtual_has_pending() == 0) return cudaSuccess;
  bool is_clear = true;
  const cudaError_t error = run_cuda_entry([&](Locked& context) {
    require(ranktape::device::is_visible(device), cudaErrorInvalidDevice);
    const auto own = context->stream(static_cast<cudaStream_t>(stream), device);
    if (is_captured(*context, *own)) {
      throw CudaFailure{
          ranktape::device::refuse("tensor ops in a CUDA graph", "run the step without a graph")};
    }
    is_clear = wait_eagerly(context, *own, may_look_ahead);
  });
  return is_clear ? error : cudaErrorNotReady;
}

}  // namespace

int ranktape_virtual_wait_stream(int device, void* stream) {
  return wait_for_stream(device, stream, false);
}

int ranktape_virtual_wait_or_look_ahead(int device, void* stream) {
  return wait_for_stream(device, stream, true);
}

int ranktape_virtual_has_pending(void) {
  using ranktape::ordering::Context;
  return Context::has_pending() || Context::is_capturing() ? 1 : 0;
}
