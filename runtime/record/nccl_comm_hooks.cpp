// The calls that create and end communicators.
#include <unistd.h>

#include <array>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "runtime/record/fingerprint_devices.hpp"
#include "runtime/record/modules.hpp"
#include "runtime/record/native_caller.hpp"
#include "runtime/record/nccl_hook.hpp"
#include "runtime/record/thread_work.hpp"
#include "traces/hash.hpp"

namespace ranktape::hooks {
namespace {

// More than any machine has: a larger count is a bad argument, and no reason to write as many.
constexpr int kMaxDevices = 1024;

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// C1: the environment overrides the configuration.
bool is_blocking(const ncclConfig_t* config, bool without_config = true) {
  const std::string_view forced = setting("NCCL_COMM_BLOCKING");
  if (forced == "0" || forced == "1") return forced == "1";
  return config != nullptr ? config->blocking != 0 : without_config;
}

// As in NCCL's own host hash, the boot id tells apart hosts that share a name.
std::uint64_t host_hash() {
  if (const auto id = setting("NCCL_HOSTID"); !id.empty()) return hash_text(id);  // O2
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  std::array<char, 64> boot_id{};
  if (std::FILE* file = std::fopen("/proc/sys/kernel/random/boot_id", "re")) {
    if (std::fgets(boot_id.data(), boot_id.size(), file) == nullptr) boot_id = {};
    std::fclose(file);
  }
  return hash_text(name.data(), hash_text(boot_id.data()));
}

// O1, O3.
std::uint64_t gpu_hash(const Provider& runtime, int device) {
  if (device < 0 || setting("NCCL_MULTI_RANK_GPU_ENABLE") == "1") return 0;
  const std::string bus_id = OwnCuda(runtime).bus_id(device);
  return bus_id.empty() ? 0 : hash_text(bus_id, host_hash());
}

std::shared_ptr<Communicator> make_communicator(const NcclHook& hook, const Provider& runtime,
                                                int device, bool blocks) {
  auto comm = std::make_shared<Communicator>();
  comm->nccl = &hook.provider();
  comm->runtime = &runtime;
  comm->device = device;
  comm->is_blocking = blocks;
  return comm;
}

// Fills in the rest of the event, and writes it.
Creation write_create(NcclHook& hook, const Provider& runtime, CommCreate event,
                      ncclComm_t* output) {
  // Another library, such as a CUDA-aware MPI, may have brought a shared one that it never calls.
  if (is_beside_static_runtime(hook.caller())) write_unmodelled(kStaticRuntime);
  fingerprints::before_communicator(event.device);
  auto comm = make_communicator(hook, runtime, event.device, event.is_blocking);
  event.gpu = gpu_hash(runtime, event.device);
  event.stack = native_caller(hook.caller());
  communicators().write_creation(hook, *comm, event);
  return {std::move(comm), output, nullptr};
}

void observe_init(NcclHook& hook, ncclComm_t* output, int size, int rank, const ncclUniqueId* id,
                  const ncclConfig_t* config) {
  const Provider& runtime = hook.runtime();
  write_library(hook.provider());
  write_library(runtime);
  const CommCreate event{.key = id != nullptr ? hash_bytes(id, sizeof(*id)) : 0,
                         .size = size,
                         .rank = rank,
                         .device = OwnCuda(runtime).device().value_or(-1),
                         .is_blocking = is_blocking(config)};
  if (!setting("NCCL_COMM_ID").empty() && communicators().is_first_of_another(event)) {
    write_event(Gap{"with NCCL_COMM_ID set, a second communicator cannot be told from the first"});
  }
  thread_work().create(hook, {write_create(hook, runtime, event, output)});
}

// C5: NCCL makes the id itself, so the key need only differ from every other.
void observe_init_all(NcclHook& hook, ncclComm_t* outputs, int size, const int* devices) {
  const Provider& runtime = hook.runtime();
  write_library(hook.provider());
  write_library(runtime);
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::uint64_t key = hash_of(host_hash(), gettid(), now, events_written());
  std::vector<Creation> creations;
  hook.write(GroupStart{});
  for (int rank = 0; outputs != nullptr && size <= kMaxDevices && rank < size; ++rank) {
    const CommCreate event{.key = key,
                           .size = size,
                           .rank = rank,
                           .device = devices != nullptr ? devices[rank] : rank,
                           .is_blocking = is_blocking(nullptr)};
    creations.push_back(write_create(hook, runtime, event, outputs + rank));
  }
  hook.write(GroupEnd{});
  thread_work().create(hook, std::move(creations));
}

// C4: the streams of aborted work go on, which must not be taken for its completion.
void observe_abort(Communicator& comm) {
  completion::catch_up();
  ++comm.aborts;
}

// A split or a shrink. The parent's mode decides whether the call blocks.
template <class Event>
void observe_child(NcclHook& hook, ncclComm_t handle, Event event, bool has_child,
                   ncclComm_t* output, const ncclConfig_t* config) {
  const auto parent = use_communicator(handle);
  if (handle != nullptr && !parent) return write_unmodelled(kUnseenCommunicator);
  event.stack = native_caller(hook.caller());
  std::vector<Creation> creations;
  if (parent) {
    event.parent = parent->id;
    event.is_blocking = parent->is_blocking;
    if constexpr (std::is_same_v<Event, CommShrink>) {
      if (event.aborts_parent) observe_abort(*parent);
    }
  }
  if (parent && has_child) {
    auto child = make_communicator(hook, *parent->runtime, parent->device.load(),
                                   is_blocking(config, parent->is_blocking));
    child->lacks_place = true;
    communicators().write_creation(hook, *child, std::move(event));
    creations.push_back({std::move(child), output, parent});
  } else {
    hook.write(std::move(event));
  }
  thread_work().create(hook, std::move(creations));
}

void observe_split(NcclHook& hook, ncclComm_t parent, int color, int key, ncclComm_t* output,
                   const ncclConfig_t* config) {
  const CommSplit event{.color = color, .key = key};
  observe_child(hook, parent, event, color != NCCL_SPLIT_NOCOLOR, output, config);
}

void observe_shrink(NcclHook& hook, ncclComm_t parent, const int* excluded, int count,
                    ncclComm_t* output, const ncclConfig_t* config, int flags) {
  CommShrink event{.aborts_parent = (flags & NCCL_SHRINK_ABORT) != 0};
  if (excluded != nullptr && count > 0) event.excluded.assign(excluded, excluded + count);
  observe_child(hook, parent, std::move(event), true, output, config);
}

void observe_grow(NcclHook& hook, const ncclComm_t* output) {
  fingerprints::before_communicator(OwnCuda(hook.runtime()).device().value_or(-1));
  write_unmodelled(hook.name());
  // The new handle may be one that a freed communicator had.
  hook.on_return([output](Result result) {
    if (result == Result::success && output != nullptr) communicators().forget(*output);
  });
}

void observe_end(NcclHook& hook, ncclComm_t handle, Ending ending) {
  const bool stops_work = ending == Ending::abort || ending == Ending::revoke;
  // An abort often comes from a watchdog, while another thread is still inside the communicator.
  auto comm = stops_work ? communicators().find(handle) : use_communicator(handle);
  if (handle != nullptr && !comm) return write_unmodelled(kUnseenCommunicator);
  if (comm && stops_work) {
    observe_abort(*comm);
  } else if (comm) {
    completion::catch_up();
  }
  hook.write(CommEnd{comm ? comm->id : 0, ending});
  hook.may_block();
  thread_work().end_communicator();
  if (!comm) return;
  hook.on_return([comm = std::move(comm), ending, stops_work](Result result) {
    if (is_failure(result)) return;
    if (ending == Ending::destroy || ending == Ending::abort) comm->is_freed = true;
    if (!stops_work) completion::catch_up();  // it has waited for the work (C4)
  });
}

void observe_state(NcclHook& hook, ncclComm_t comm, const ncclResult_t* state) {
  hook.on_return([comm, state](Result result) {
    if (result == Result::success) note_state(comm, from_nccl_result(*state));
  });
}

}  // namespace

// clang-format off
RANKTAPE_NCCL_HOOK(ncclCommInitRank, (ncclComm_t* output, int size, ncclUniqueId id, int rank),
    (output, size, id, rank),
    observe_init(hook, output, size, rank, &id, nullptr))
RANKTAPE_NCCL_HOOK(ncclCommInitRankConfig,
    (ncclComm_t* output, int size, ncclUniqueId id, int rank, ncclConfig_t* config),
    (output, size, id, rank, config),
    observe_init(hook, output, size, rank, &id, config))
RANKTAPE_NCCL_HOOK(ncclCommInitRankScalable,
    (ncclComm_t* output, int size, int rank, int id_count, ncclUniqueId* ids, ncclConfig_t* config),
    (output, size, rank, id_count, ids, config),
    observe_init(hook, output, size, rank, id_count > 0 ? ids : nullptr, config))
RANKTAPE_NCCL_HOOK(ncclCommInitAll, (ncclComm_t* outputs, int size, const int* devices),
    (outputs, size, devices),
    observe_init_all(hook, outputs, size, devices))

RANKTAPE_NCCL_HOOK(ncclCommSplit,
    (ncclComm_t parent, int color, int key, ncclComm_t* output, ncclConfig_t* config),
    (parent, color, key, output, config),
    observe_split(hook, parent, color, key, output, config))
RANKTAPE_NCCL_HOOK(ncclCommShrink,
    (ncclComm_t parent, int* excluded, int count, ncclComm_t* output, ncclConfig_t* config,
     int flags),
    (parent, excluded, count, output, config, flags),
    observe_shrink(hook, parent, excluded, count, output, config, flags))
RANKTAPE_NCCL_HOOK(ncclCommGrow,
    (ncclComm_t parent, int size, const ncclUniqueId* id, int rank, ncclComm_t* output,
     ncclConfig_t* config),
    (parent, size, id, rank, output, config),
    observe_grow(hook, output))

RANKTAPE_NCCL_HOOK(ncclCommFinalize, (ncclComm_t comm), (comm),
    observe_end(hook, comm, Ending::finalize))
RANKTAPE_NCCL_HOOK(ncclCommDestroy, (ncclComm_t comm), (comm),
    observe_end(hook, comm, Ending::destroy))
RANKTAPE_NCCL_HOOK(ncclCommAbort, (ncclComm_t comm), (comm),
    observe_end(hook, comm, Ending::abort))
RANKTAPE_NCCL_HOOK(ncclCommRevoke, (ncclComm_t comm, int flags), (comm, flags),
    observe_end(hook, comm, Ending::revoke))

RANKTAPE_NCCL_HOOK(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* state), (comm, state),
    observe_state(hook, comm, state))
// clang-format on

}  // namespace ranktape::hooks
