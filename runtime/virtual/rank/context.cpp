#include "runtime/virtual/rank/context.hpp"

#include <pthread.h>

#include <cstdlib>
#include <string>
#include <utility>

#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "traces/environment.hpp"

namespace ranktape::ordering {
namespace {

std::atomic<Context*> the_context = nullptr;

// Whether the event can give a clear stream something to wait for.
bool may_delay_streams(const EventBody& event, const CudaEvent& marker) {
  // A marker is waited for before its thread goes on, so it leaves nothing behind.
  if (const auto* record = std::get_if<EventRecord>(&event)) return record->event != marker.id;
  return protocol::is_deferred(event) || std::holds_alternative<StreamWait>(event) ||
         std::holds_alternative<GroupEnd>(event);
}

template <class Object, class Handle>
std::shared_ptr<Object> find(const std::unordered_map<Handle, std::shared_ptr<Object>>& table,
                             Handle handle) {
  const auto found = table.find(handle);
  if (found == table.end()) throw CudaFailure{cudaErrorInvalidResourceHandle};
  return found->second;
}

}  // namespace

Context& Context::current() {
  if (Context* context = the_context) return *context;

  [[maybe_unused]] static const int handles_fork = pthread_atfork(nullptr, nullptr, [] {
    const Context* inherited = the_context.exchange(nullptr);
    if (inherited != nullptr && inherited->connection_ != nullptr) {
      inherited->connection_.load()->abandon_in_child();
    }
  });
  auto made = std::make_unique<Context>();
  Context* winner = nullptr;
  return the_context.compare_exchange_strong(winner, made.get()) ? *made.release() : *winner;
}

bool Context::has_pending() {
  const Context* context = the_context;
  const Connection* connection = context != nullptr ? context->connection_.load() : nullptr;
  return connection != nullptr && connection->settled() != context->deferred_;
}

bool Context::is_capturing() {
  const Context* context = the_context;
  return context != nullptr && context->has_captures;
}

Connection& Context::connection() {
  if (connection_ == nullptr) {
    const char* socket = std::getenv(environment::kCoordinator);
    if (socket == nullptr) {
      throw Disconnected(std::string(environment::kCoordinator) +
                         " is not set: virtual GPUs work only under `ranktape sim`");
    }
    connection_ = new Connection(socket);
    std::atexit(drain_at_exit);
  }
  return *connection_;
}

ThreadState& Context::thread() {
  // Not an object with a destructor: exit handlers call CUDA after the thread's have run.
  thread_local std::pair<const Context*, ThreadState*> owned;
  if (owned.first != this) owned = {this, new ThreadState};
  return *owned.second;
}

ThreadId Context::thread_id() {
  std::optional<ThreadId>& id = thread().id;
  if (!id) id = threads_++;
  return *id;
}

protocol::Submit Context::make_submit(EventBody event) {
  connection().throw_if_lost();
  if (protocol::is_deferred(event)) ++deferred_;
  if (may_delay_streams(event, marker)) ++submissions;
  protocol::Submit submit;
  encode_event({.thread = thread_id(), .body = std::move(event)}, 0, submit.event);
  return submit;
}

Connection::Reply Context::ask(EventBody event, std::optional<Task> task, protocol::Scalar scalar) {
  protocol::Submit submit = make_submit(std::move(event));
  if (task) submit.task = connection().add_task(std::move(*task));
  submit.scalar = std::move(scalar);
  return connection().ask(std::move(submit));
}

Connection::Reply Context::ask_as_free(int device, const char* call) {
  protocol::Submit submit = make_submit(Free{.device = device});
  submit.blocking_call = call;
  return connection().ask(std::move(submit));
}

void Context::tell(EventBody event) { connection().send_later(make_submit(std::move(event))); }

std::shared_ptr<Stream> Context::stream(cudaStream_t handle, int device) {
  std::shared_ptr<Stream> found = stream_to_ask(handle, device);
  require_usable(*this, *found);
  return found;
}

std::shared_ptr<Stream> Context::stream_to_ask(cudaStream_t handle, int device) {
  const bool is_legacy = handle == nullptr || handle == cudaStreamLegacy;
  if (!is_legacy && handle != cudaStreamPerThread) return find(streams, handle);

  std::shared_ptr<Stream>& found = (is_legacy ? legacy_streams_ : thread().default_streams)[device];
  if (!found) found = make_stream(device, is_legacy ? StreamKind::legacy : StreamKind::per_thread);
  return found;
}

std::shared_ptr<CudaEvent> Context::event(cudaEvent_t handle) { return find(events, handle); }

std::shared_ptr<Stream> Context::make_stream(int device, StreamKind kind) {
  return std::make_shared<Stream>(Stream{.device = device, .kind = kind, .serial = ++last_serial_});
}

StreamId Context::id_of(Stream& stream) {
  if (stream.id == 0) {
    tell(StreamCreate{last_stream_ + 1, stream.device, stream.kind});
    stream.id = ++last_stream_;
  }
  return stream.id;
}

CudaEventId Context::id_of(CudaEvent& event) {
  if (event.id == 0) event.id = ++last_event_;
  return event.id;
}

}  // namespace ranktape::ordering
