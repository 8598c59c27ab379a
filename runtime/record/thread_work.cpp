#include "runtime/record/thread_work.hpp"

#include <algorithm>
#include <utility>

#include "runtime/record/own_calls.hpp"

namespace ranktape::hooks {
namespace {

bool awaits_readiness(const Communicator& comm) {
  return thread_work().awaits(comm) ||
         (!comm.is_blocking && communicators().has_late_children(comm));
}

void apply_state(const Communicator& comm, Result state) {
  if (state == Result::in_progress) return;
  thread_work().settle(comm, state);
  if (state == Result::success) communicators().collect_children(comm);
}

// A stream without a number may be a stand-in, which no table holds.
bool is_settled(const Route& route) {
  return route.comm && route.comm->is_blocking && !route.comm->is_freed.load() &&
         route.has_device && route.stream->id.load() != 0 && !route.stream->is_destroyed.load();
}

}  // namespace

const Route* ThreadWork::known_route(ncclComm* handle, cudaStream_t stream_handle) const {
  if (!in_progress_.empty()) return nullptr;
  for (const Route& route : routes_) {
    if (route.handle == handle && route.stream_handle == stream_handle && is_settled(route)) {
      return &route;
    }
  }
  return nullptr;
}

const Route& ThreadWork::keep_route(Route route) {
  return routes_[routes_kept_++ % routes_.size()] = std::move(route);
}

void ThreadWork::start_group(Hook& hook) {
  hook.write(GroupStart{});
  hook.on_return([this](Result result) {
    if (!is_failure(result)) ++depth_;
  });
}

void ThreadWork::end_group(Hook& hook, bool launches) {
  if (depth_ > 0 && --depth_ == 0) {
    if (!launches) batch_.launches.clear();
    if (batch_.may_block) hook.may_block();
    finish_on_return(hook);
  }
  hook.write(GroupEnd{launches});
}

void ThreadWork::call(Hook& hook, const Call& call, const std::shared_ptr<Communicator>& comm,
                      const std::shared_ptr<Stream>& stream) {
  if (comm->is_unwatched.load()) {
    hook.write_call(call);
    return;
  }
  auto& launches = batch_.launches;
  auto launch = std::ranges::find_if(
      launches, [&](const Launch& each) { return each.comm == comm && each.stream == stream; });
  if (launch == launches.end()) {
    const std::uint32_t aborts = comm->aborts.load();
    launch = launches.insert(launch, {.comm = comm, .stream = stream, .aborts = aborts});
  }
  if (!is_in_group()) finish_on_return(hook);
  const EventIndex index = hook.write_call(call);
  if (index != recorder::kNotWritten) launch->calls.push_back(index);
}

void ThreadWork::create(Hook& hook, std::vector<Creation> creations) {
  for (Creation& creation : creations) batch_.creations.push_back(std::move(creation));
  if (is_in_group()) {
    batch_.may_block = true;
  } else {
    hook.may_block();
    finish_on_return(hook);
  }
}

void ThreadWork::finish_on_return(Hook& hook) {
  for (Launch& launch : batch_.launches) launch.issue = streams().issue(launch.stream);  // G2
  hook.on_return([this](Result result) {
    Batch batch = std::exchange(batch_, {});
    if (is_failure(result)) return;  // G7
    for (const Creation& creation : batch.creations) communicators().finish(creation, result);
    for (Launch& launch : batch.launches) {
      if (result == Result::success) {
        if (!launch.comm->runtime->is_loaded()) launch.comm->is_unwatched = true;
        completion::watch(std::move(launch));
      } else {
        in_progress_.push_back(std::move(launch));
      }
    }
    batch.launches.clear();
    batch_.launches.swap(batch.launches);  // for its memory
  });
}

bool ThreadWork::awaits(const Communicator& comm) const {
  return std::ranges::any_of(in_progress_,
                             [&](const Launch& launch) { return launch.comm.get() == &comm; });
}

void ThreadWork::settle(const Communicator& comm, Result state) {
  for (Launch& launch : std::exchange(in_progress_, {})) {
    if (launch.comm.get() != &comm) {
      if (!launch.comm->is_freed.load()) in_progress_.push_back(std::move(launch));
    } else if (state == Result::success) {
      const Stream& stream = *launch.stream;
      if (stream.is_destroyed.load() || is_capturing(*comm.runtime, stream)) {
        write_unmodelled(completion::kUnwatched);
      } else {
        completion::watch(std::move(launch));
      }
    }
  }
}

std::shared_ptr<Communicator> use_communicator(ncclComm* handle) {
  auto comm = communicators().find(handle);
  if (!comm || comm->is_freed.load()) return comm;
  if (comm->lacks_place.load() || comm->device.load() < 0 || awaits_readiness(*comm)) {
    const Result state = OwnNccl(*comm->nccl).state(handle);
    apply_state(*comm, state);
    if (state == Result::success) learn_place(*comm, handle);
  }
  return comm;
}

// This may be a watchdog's thread, and another may make the communicator busy at any moment. So
// NCCL is asked nothing here.
void note_state(ncclComm* handle, Result state) {
  const auto comm = communicators().find(handle);
  if (comm && !comm->is_freed.load() && awaits_readiness(*comm)) apply_state(*comm, state);
}

}  // namespace ranktape::hooks
