// The job's streams and CUDA events: their handles, and their numbers on the tape.
#pragma once

#include <driver_types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "runtime/record/hook.hpp"

namespace ranktape::hooks {

// A stream or an event, as far as a query is concerned.
struct Queryable {
  std::atomic<std::uint32_t> id{};  // 0 until it is on the tape
  int device = 0;
  std::atomic<std::uint64_t> issued{};     // calls that the tape shows
  std::atomic<std::uint64_t> forwarded{};  // those of them that CUDA has seen too
  std::unordered_map<std::uint64_t, std::uint64_t> seen_done;  // by thread; under Streams' lock
};

struct Stream : Queryable {
  cudaStream_t handle = nullptr;  // never 0, whose meaning depends on the caller (S2)
  StreamKind kind = StreamKind::non_blocking;
  std::atomic<bool> is_destroyed{};
};

// Lives from before a call is written until CUDA has it. In between, a query on another thread
// would answer for less than the tape shows.
class Issue {
 public:
  Issue() = default;
  explicit Issue(std::shared_ptr<Queryable> target) : target_(std::move(target)) {
    ++target_->issued;
  }
  Issue(Issue&&) = default;
  Issue& operator=(Issue&& other) noexcept {
    target_.swap(other.target_);
    return *this;
  }
  ~Issue() {
    if (target_) ++target_->forwarded;
  }

 private:
  std::shared_ptr<Queryable> target_;
};

class Streams {
 public:
  // Numbers come later, with the first use: PyTorch makes pools of streams that it never uses.
  void add(cudaStream_t handle, int device, unsigned flags);

  // Handle 0 is the legacy stream here. The default streams are those of `device`, or else of the
  // current one. A stream that was made out of our sight (I3, I4) is taken in.
  std::shared_ptr<Stream> find(const Provider& runtime, cudaStream_t handle,
                               std::optional<int> device = {});

  // Writes StreamCreate if need be.
  StreamId number(const Provider& runtime, Stream& stream);
  Issue issue(const std::shared_ptr<Stream>& stream);

  // Null for an event that stands for no work that the tape shows.
  std::shared_ptr<Queryable> find(cudaEvent_t handle);
  Issue write_record(Hook& hook, cudaEvent_t handle, const Stream& stream);

  // An event that a capture has recorded orders the graph, and no longer the streams (C7).
  void capture(cudaEvent_t handle);

  void destroy(Hook& hook, cudaStream_t handle);
  void destroy(Hook& hook, cudaEvent_t handle);
  void forget_device(int device);

  // Writes QueryDone when the call succeeds, unless the thread knew as much already.
  void observe_query(Hook& hook, Target target, std::shared_ptr<Queryable> object);

 private:
  using Key = std::tuple<cudaStream_t, int, std::uint64_t>;  // with a default's device and thread

  struct CudaEvent : Queryable {
    bool is_captured = false;
  };

  std::uint64_t progress_of(Target target, const Queryable& object) const;

  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Stream>> streams_;
  std::unordered_map<cudaEvent_t, std::shared_ptr<CudaEvent>> events_;
  StreamId stream_count_ = 0;
  CudaEventId event_count_ = 0;
  std::atomic<std::uint64_t> issued_to_blocking_streams_{};
};

Streams& streams();

// Work in a capturing stream is not executed. The legacy stream cannot capture (S8).
bool is_capturing(const Provider& runtime, const Stream& stream);

}  // namespace ranktape::hooks
