#include "runtime/record/communicators.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/record/lifetimes.hpp"
#include "runtime/record/own_calls.hpp"

namespace ranktape::hooks {
namespace {

// By now the job may have read the handle and freed the place that held it. Where a load would
// crash, a copy through a pipe just fails.
ncclComm* read_late_handle(ncclComm* const* output) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return nullptr;
  ncclComm* handle = nullptr;
  constexpr ssize_t kSize = sizeof(void*);
  if (::write(ends[1], output, kSize) != kSize || ::read(ends[0], &handle, kSize) != kSize) {
    handle = nullptr;
  }
  for (const int end : ends) close(end);
  return handle;
}

}  // namespace

Communicators& communicators() { return per_process<Communicators>(); }

void learn_place(Communicator& comm, ncclComm* handle) {
  const OwnNccl nccl(*comm.nccl);
  if (comm.device.load() < 0) comm.device = nccl.device(handle).value_or(0);
  if (!comm.lacks_place.load()) return;
  const auto size = nccl.size(handle);
  const auto rank = nccl.rank(handle);
  if (!size || !rank) return;
  communicators().write_place(comm, *size, *rank);
}

void Communicators::write_place(Communicator& comm, int size, int rank) {
  const std::lock_guard lock(mutex_);
  if (!comm.lacks_place.load()) return;
  write_event(CommBound{comm.id, size, rank});
  comm.lacks_place = false;
}

// One process may join one communicator several times, with a rank for each of its devices.
bool Communicators::is_first_of_another(const CommCreate& creation) {
  const std::lock_guard lock(mutex_);
  if (has_seen_another_) return false;
  has_seen_another_ = std::ranges::any_of(of_first_communicator_, [&](const CommCreate& earlier) {
    return earlier.size != creation.size || earlier.rank == creation.rank ||
           earlier.device == creation.device;
  });
  of_first_communicator_.push_back(creation);
  return has_seen_another_;
}

void Communicators::finish(const Creation& creation, Result result) {
  if (creation.output == nullptr) return;
  ncclComm* handle = __atomic_load_n(creation.output, __ATOMIC_ACQUIRE);
  {
    const std::lock_guard lock(mutex_);
    if (handle == nullptr) return late_.push_back(creation);
    const auto earlier = std::exchange(by_handle_[handle], creation.comm);
    if (earlier && earlier != creation.comm) earlier->is_freed = true;  // out of our sight
  }
  if (result == Result::success && creation.comm->is_blocking) learn_place(*creation.comm, handle);
}

bool Communicators::has_late_children(const Communicator& parent) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(late_, [&](const auto& late) { return late.parent.get() == &parent; });
}

// What is read here may be stale, so it is only ever compared with handles that the job passes.
void Communicators::collect_children(const Communicator& parent) {
  const std::lock_guard lock(mutex_);
  std::erase_if(late_, [&](const Creation& late) {
    ncclComm* handle = late.parent.get() == &parent ? read_late_handle(late.output) : nullptr;
    if (handle == nullptr) return false;
    auto& entry = by_handle_[handle];
    if (!entry || entry->is_freed.load()) entry = late.comm;
    return true;
  });
}

std::shared_ptr<Communicator> Communicators::find(ncclComm* handle) {
  if (handle == nullptr) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  auto comm = found == by_handle_.end() ? nullptr : found->second;
  if (comm && !comm->is_freed.load()) return comm;
  const auto late = std::ranges::find_if(
      late_, [handle](const Creation& each) { return read_late_handle(each.output) == handle; });
  if (late != late_.end()) {
    by_handle_[handle] = comm = late->comm;
    late_.erase(late);
  }
  return comm;
}

void Communicators::forget(ncclComm* handle) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = by_handle_.extract(handle)) entry.mapped()->is_freed = true;
}

void Communicators::set_reduction(Communicator& comm, int handle, bool is_live) {
  const std::lock_guard lock(mutex_);
  if (is_live) {
    comm.reductions.insert(handle);
  } else {
    comm.reductions.erase(handle);
  }
}

bool Communicators::has_reduction(const Communicator& comm, int handle) {
  const std::lock_guard lock(mutex_);
  return comm.reductions.contains(handle);
}

}  // namespace ranktape::hooks
