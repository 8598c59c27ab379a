// The process's streams, events and communicators, and its place in the machine.
//
// The machine hears only of what it must order. Objects get their numbers when they are first
// mentioned to it, and while nothing is pending, work runs at once and no connection is made.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "runtime/virtual/rank/connection.hpp"
#include "traces/events.hpp"

struct ncclComm;

namespace ranktape::ordering {

using Clock = std::chrono::steady_clock;

// Thrown to end a CUDA entry point with this error.
struct CudaFailure {
  cudaError_t error;
};

// What decides the answers to queries of a stream or an event: see queries.hpp.
struct PollState {
  std::uint64_t epoch = 0;  // its device's, when the latest NCCL call was issued
  std::uint64_t call = 0;   // that call's number on the device, from 1
  std::uint64_t calls_when_asked = 0;
  std::uint32_t deferrals_left = 0;
  std::uint32_t refusals_left = 0;
  bool is_overdue = false;  // a query has already waited out its limit
  Clock::time_point issued;
};

struct CallCounts {
  std::uint64_t made = 0;
  std::uint64_t answered = 0;  // a query may have told the host that so many have finished
};

struct Stream {
  int device = 0;
  StreamKind kind = StreamKind::non_blocking;
  int priority = 0;
  std::uint64_t serial = 0;  // for cudaStreamGetId
  StreamId id = 0;
  std::uint64_t calls = 0;
  std::uint64_t clear_at = 0;  // Context::submissions when an eager wait last began, if it ended
  PollState polls;
};

using LaneClock = std::map<std::size_t, std::size_t>;  // how much of each lane's work comes before

struct CapturedRecord {
  std::uint64_t capture = 0;  // its number; 0 for none
  std::size_t mark = 0;
  LaneClock clock;
};

struct CudaEvent {
  int device = 0;
  bool is_timed = true;
  CudaEventId id = 0;
  std::uint64_t records = 0;
  std::uint64_t calls_when_recorded = 0;
  bool is_done = true;                      // its latest record is known to be reached
  std::shared_ptr<Clock::time_point> time;  // of that record; valid once it is reached
  PollState polls;
  CapturedRecord captured;  // if that record was captured
};

struct Graph;
struct Executable;
struct Pool;
struct PoolBlock;

// See capture.hpp.
struct Capture {
  struct Lane {
    std::shared_ptr<Stream> stream;
    LaneClock clock;
  };

  std::uint64_t number = 0;
  std::shared_ptr<Graph> graph;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  ThreadId thread = 0;
  bool is_spoilt = false;
  std::vector<Lane> lanes;  // the first is the stream where it began
};

struct PreMulSum {
  DataType type = DataType::unknown;
  protocol::Scalar scalar;
};

struct Communicator {
  CommId id = 0;
  int device = 0;
  std::int32_t size = 0;  // 0 until its creation has finished
  std::int32_t rank = 0;
  bool is_ended = false;
  bool is_blocking = true;
  // C1: a non-blocking creation goes on after its call. A parent is busy while a child's does (C2).
  bool is_pending = false;
  Result creation = Result::success;
  std::vector<Communicator*> children;
  std::map<int, PreMulSum> reductions;  // by ncclRedOp_t
};

struct NewCommunicator {
  Communicator* communicator = nullptr;
  ncclComm** handle = nullptr;  // the caller's variable
};

struct CapturedCall {
  Call call;
  protocol::Scalar scalar;
  const Communicator* communicator = nullptr;
  std::uint64_t capture = 0;
  std::size_t lane = 0;
};

struct ThreadState {
  std::optional<ThreadId> id;
  bool issues_work = false;  // false for a background thread, such as a watchdog
  std::unordered_map<int, std::shared_ptr<Stream>> default_streams;  // S2, by device
  std::uint32_t group_depth = 0;
  std::vector<NewCommunicator> new_communicators;  // in its open group
  std::vector<CapturedCall> captured_calls;        // likewise
};

// A forked child starts with a new one (I11). None is ever destroyed.
class Context {
 public:
  // Whether anything that was submitted may be unfinished. It takes no lock.
  static bool has_pending();
  static bool is_capturing();  // any stream; likewise without a lock

  Connection& connection();  // connects on first use; throws Disconnected
  ThreadState& thread();
  ThreadId thread_id();

  // Gives the machine an event of the calling thread. The reply comes when the call may return.
  Connection::Reply ask(EventBody event, std::optional<Task> task = {},
                        protocol::Scalar scalar = {});
  void tell(EventBody event);
  // G12: asks as for a Free, on behalf of a call that no tape holds.
  Connection::Reply ask_as_free(int device, const char* call);

  // These throw CudaFailure for a handle that is not live. Default streams are those of `device`.
  std::shared_ptr<Stream> stream(cudaStream_t handle, int device);
  std::shared_ptr<Stream> stream_to_ask(cudaStream_t handle, int device);  // whatever is captured
  std::shared_ptr<CudaEvent> event(cudaEvent_t handle);
  std::shared_ptr<Stream> make_stream(int device, StreamKind kind);

  StreamId id_of(Stream& stream);
  CudaEventId id_of(CudaEvent& event);

  // Whether the stream's next operation is known to have nothing to wait for.
  bool is_clear(const Stream& stream) const {
    return !has_pending() || stream.clear_at == submissions;
  }

  // It grows whenever the host may have learnt that work on the device has finished.
  std::uint64_t& epoch(int device) { return epochs_.try_emplace(device, 1).first->second; }

  std::unordered_map<cudaStream_t, std::shared_ptr<Stream>> streams;
  std::unordered_map<cudaEvent_t, std::shared_ptr<CudaEvent>> events;
  // Ended ones stay, so that a stale handle never names another. Their number is the next CommId.
  std::unordered_map<const ncclComm*, std::unique_ptr<Communicator>> communicators;
  std::unordered_map<int, CallCounts> calls;             // NCCL's, by device
  std::set<std::pair<int, const void*>> loaded_kernels;  // with their devices, in hostile mode
  std::list<Capture> captures;
  std::atomic<bool> has_captures = false;
  std::uint64_t last_capture = 0;
  std::unordered_map<cudaGraph_t, std::shared_ptr<Graph>> graphs;
  std::unordered_map<cudaGraphExec_t, std::shared_ptr<Executable>> executables;
  std::unordered_map<cudaMemPool_t, std::shared_ptr<Pool>> pools;
  std::unordered_map<int, cudaMemPool_t> chosen_pools;  // by device
  std::vector<void*> unused_blocks;
  std::unordered_map<void*, std::shared_ptr<PoolBlock>> live_blocks;
  CudaEvent marker;  // recorded in a stream to find what its next operation would wait for
  std::uint64_t submissions = 0;       // of events that can delay a stream
  std::uint64_t overdue_drain_at = 0;  // `submissions` when a drain last waited out its limit

 private:
  friend class Locked;

  static Context& current();
  protocol::Submit make_submit(EventBody event);

  std::mutex mutex_;
  std::atomic<Connection*> connection_ = nullptr;
  std::atomic<std::uint64_t> deferred_ = 0;
  std::unordered_map<int, std::shared_ptr<Stream>> legacy_streams_;
  std::unordered_map<int, std::uint64_t> epochs_;
  ThreadId threads_ = 0;
  StreamId last_stream_ = 0;
  CudaEventId last_event_ = 0;
  std::uint64_t last_serial_ = 0;
};

// The only way to the context.
class Locked {
 public:
  Locked() : context_(Context::current()), lock_(context_.mutex_) {}

  Context* operator->() const { return &context_; }
  Context& operator*() const { return context_; }

  template <class Work>
  void while_unlocked(const Work& work) {
    lock_.unlock();
    work();
    lock_.lock();
  }

  // Other threads may use the context while this one waits.
  protocol::Answer await(Connection::Reply reply) {
    while_unlocked([&] { reply.wait(); });
    return reply.get();
  }

 private:
  Context& context_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace ranktape::ordering
