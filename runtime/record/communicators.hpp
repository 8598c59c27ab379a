// The job's communicators: their handles, and their numbers on the tape.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "runtime/record/adapter_api_numbers.hpp"
#include "runtime/record/hook.hpp"

struct ncclComm;

namespace ranktape::hooks {

struct Communicator {
  CommId id = 0;
  const Provider* nccl = nullptr;
  const Provider* runtime = nullptr;  // for the recorder's own CUDA calls
  bool is_blocking = true;
  std::atomic<int> device{-1};          // -1 while not known
  std::atomic<bool> lacks_place{};      // a child whose CommBound is still to be written
  std::atomic<bool> is_freed{};         // its handle must not be used
  std::atomic<bool> is_unwatched{};     // the tape says that none of its calls can be followed
  std::atomic<std::uint32_t> aborts{};  // C4: work issued before an abort never completes
  std::set<int> reductions;             // M12: live PreMulSum handles; under the table's lock
};

// A communicator whose handle NCCL has yet to hand over.
struct Creation {
  std::shared_ptr<Communicator> comm;
  ncclComm* const* output = nullptr;
  std::shared_ptr<Communicator> parent;
};

class Communicators {
 public:
  // Numbers the communicator, and writes the event that creates it.
  template <class Event>
  void write_creation(Hook& hook, Communicator& comm, Event event) {
    write_library(hook.provider());
    const std::lock_guard lock(mutex_);
    event.comm = comm.id = next_comm_id();
    hook.write(std::move(event));
  }

  void write_place(Communicator& comm, int size, int rank);

  // C5: whether a creation cannot belong to the same communicator as all earlier ones. True once.
  bool is_first_of_another(const CommCreate& creation);

  // The creating call, or its group, has come back without failing.
  void finish(const Creation& creation, Result result);

  // C2: a non-blocking parent writes its children's handles before it is ready again.
  bool has_late_children(const Communicator& parent);
  void collect_children(const Communicator& parent);

  // Null if its creation was not seen. A freed one is kept until its handle is reused.
  std::shared_ptr<Communicator> find(ncclComm* handle);
  void forget(ncclComm* handle);

  void set_reduction(Communicator& comm, int handle, bool is_live);
  bool has_reduction(const Communicator& comm, int handle);

 private:
  std::mutex mutex_;
  std::unordered_map<ncclComm*, std::shared_ptr<Communicator>> by_handle_;
  std::vector<Creation> late_;
  std::vector<CommCreate> of_first_communicator_;
  bool has_seen_another_ = false;
};

Communicators& communicators();

// Asks a ready communicator for what its creation did not tell, and writes CommBound.
void learn_place(Communicator& comm, ncclComm* handle);

}  // namespace ranktape::hooks
