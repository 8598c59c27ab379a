// What a thread has asked of NCCL that NCCL has not carried out yet: its open group (G1), and the
// launches of non-blocking communicators that are still on their way to their streams (C1).
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/record/communicators.hpp"
#include "runtime/record/completion.hpp"
#include "runtime/record/lifetimes.hpp"

namespace ranktape::hooks {

// What the two handles of a call stand for.
struct Route {
  ncclComm* handle = nullptr;
  cudaStream_t stream_handle = nullptr;
  std::shared_ptr<Communicator> comm;  // null if its handle is
  std::shared_ptr<Stream> stream;
  const Provider* runtime = nullptr;
  bool has_device = false;  // the communicator's was known, and so chose among the default streams
};

class ThreadWork {
 public:
  // The thread's recent routes spare its calls the shared tables, and their locks. Null unless a
  // search would find the same, with nothing left to do. A route is good until the next is kept.
  const Route* known_route(ncclComm* handle, cudaStream_t stream_handle) const;
  const Route& keep_route(Route route);

  bool is_in_group() const { return depth_ > 0; }

  void start_group(Hook& hook);
  void end_group(Hook& hook, bool launches);

  // Each of these stands for the hook's whole call. Outside a group, that is a group of one.
  void call(Hook& hook, const Call& call, const std::shared_ptr<Communicator>& comm,
            const std::shared_ptr<Stream>& stream);
  void create(Hook& hook, std::vector<Creation> creations);
  void end_communicator() { batch_.may_block = is_in_group(); }

  // A communicator has left `in_progress` for this state.
  bool awaits(const Communicator& comm) const;
  void settle(const Communicator& comm, Result state);

 private:
  struct Batch {
    std::vector<Launch> launches;
    std::vector<Creation> creations;
    bool may_block = false;
  };

  void finish_on_return(Hook& hook);

  int depth_ = 0;
  Batch batch_;
  std::vector<Launch> in_progress_;
  std::array<Route, 8> routes_;
  std::size_t routes_kept_ = 0;
};

inline ThreadWork& thread_work() { return per_thread<ThreadWork>(); }

// The communicator behind a handle that the job has passed, with all that was waiting for it to be
// ready done. Null if the handle is null, or if its creation was not seen.
std::shared_ptr<Communicator> use_communicator(ncclComm* handle);

// The job has learnt the state from ncclCommGetAsyncError.
void note_state(ncclComm* handle, Result state);

}  // namespace ranktape::hooks
