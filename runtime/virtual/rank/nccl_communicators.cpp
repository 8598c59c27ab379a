// NCCL's entry points for communicators and groups. Of a non-blocking communicator's calls, only
// those that create one return ncclInProgress; the others are allowed to finish at once (C1).
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <utility>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/rank/capture.hpp"
#include "runtime/virtual/rank/nccl_entry.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "traces/hash.hpp"

namespace ranktape::ordering {
namespace {

constexpr const char* kNullOutput = "the address for the result is null";

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The environment overrides the configuration.
bool blocks(const ncclConfig_t* config) {
  const std::string_view forced = setting("NCCL_COMM_BLOCKING");
  if (forced == "0" || forced == "1") return forced == "1";
  return config == nullptr || config->blocking != 0;
}

// O1: ranks of one communicator must differ in this, unless it is 0.
std::uint64_t gpu_identity(int device) {
  if (setting("NCCL_MULTI_RANK_GPU_ENABLE") == "1") return 0;                   // O3
  return hash_of(hash_text(setting("NCCL_HOSTID")), device::physical(device));  // O2
}

// Unique within the job, and the same in every run if the asker's rank or device tells it apart.
std::uint64_t new_key(Locked& context) {
  const int ordinal = device::current();
  const std::uint64_t asker = hash_of(hash_text(setting("RANK")),
                                      device::is_visible(ordinal) ? device::physical(ordinal) : -1);
  return context.await(context->connection().ask(protocol::NewKey{.asker = asker})).key;
}

void get_unique_id(Locked& context, ncclUniqueId* id) {
  require_argument(id != nullptr, kNullOutput);
  const std::uint64_t key = new_key(context);
  *id = {};
  std::memcpy(id->internal, &key, sizeof key);
}

std::uint64_t key_of(const ncclUniqueId& id) { return hash_bytes(&id, sizeof id); }  // C5

CommId add_communicator(Locked& context, int device, bool is_blocking, ncclComm_t* handle,
                        Communicator* parent = nullptr) {
  const auto id = static_cast<CommId>(context->communicators.size() + 1);
  auto communicator = std::make_unique<Communicator>(
      Communicator{.id = id, .device = device, .is_blocking = is_blocking});
  if (parent != nullptr && !is_blocking) parent->children.push_back(communicator.get());
  *handle = reinterpret_cast<ncclComm_t>(communicator.get());
  context->thread().new_communicators.push_back({communicator.get(), handle});
  context->communicators.emplace(*handle, std::move(communicator));
  return id;
}

// Submits a call that may create communicators. Once the thread is outside any group, they learn
// their places, and those that failed get a null handle.
void submit_and_settle(Locked& context, EventBody event, const char* cause) {
  Result result = context.await(context->ask(std::move(event))).result;
  bool goes_on = false;
  if (context->thread().group_depth == 0) {
    for (const auto& [communicator, handle] :
         std::exchange(context->thread().new_communicators, {})) {
      if (!communicator->is_blocking && !is_failure(result)) {
        goes_on = communicator->is_pending = true;
        continue;
      }
      const protocol::Answer place =
          context.await(context->connection().ask(protocol::Locate{.comm = communicator->id}));
      if (place.result == Result::invalid_usage) cause = "two ranks of a communicator share a GPU";
      if (!is_failure(result)) result = place.result;
      communicator->is_ended = is_failure(result);
      communicator->size = place.size;
      communicator->rank = place.rank;
      if (communicator->is_ended) *handle = nullptr;
    }
  }
  require_success(result, cause);
  if (goes_on) throw NcclFailure{ncclInProgress, "poll ncclCommGetAsyncError until it is ready"};
}

void follow_creation(Locked& context, Communicator& communicator) {
  if (!communicator.is_pending) return;
  const protocol::Answer place = context.await(
      context->connection().ask(protocol::Locate{.comm = communicator.id, .is_blocking = false}));
  if (place.result == Result::in_progress) return;
  communicator.is_pending = false;
  communicator.creation = place.result;
  if (is_failure(place.result)) return;
  communicator.size = place.size;
  communicator.rank = place.rank;
}

ncclResult_t state_of(Locked& context, ncclComm_t handle) {
  Communicator* communicator = find_communicator(context, handle);
  require_argument(communicator != nullptr, "the communicator is null, unknown or destroyed");
  context->connection().throw_if_lost();
  if (is_failure(communicator->creation)) return static_cast<ncclResult_t>(communicator->creation);
  for (Communicator* child : std::vector(communicator->children)) follow_creation(context, *child);
  const auto is_awaited = [](const Communicator* each) {
    return each->is_pending && !each->is_ended;
  };
  if (communicator->size != 0 && std::ranges::none_of(communicator->children, is_awaited)) {
    return ncclSuccess;
  }
  // The caller spins, and the ranks that it waits for may need its core.
  context.while_unlocked([] { std::this_thread::sleep_for(std::chrono::microseconds(200)); });
  return ncclInProgress;
}

void init_rank(Locked& context, ncclComm_t* handle, std::uint64_t key, int size, int rank,
               int device, bool is_blocking) {
  require_argument(handle != nullptr, kNullOutput);
  *handle = nullptr;
  if (!device::is_visible(device)) throw NcclFailure{ncclUnhandledCudaError, "no such device"};
  context->connection();  // so that a failure to connect leaves no handle behind
  submit_and_settle(context,
                    CommCreate{.comm = add_communicator(context, device, is_blocking, handle),
                               .key = key,
                               .size = size,
                               .rank = rank,
                               .device = device,
                               .gpu = gpu_identity(device),
                               .is_blocking = is_blocking},
                    "the rank is not below the number of ranks");
}

void start_group(Locked& context) {
  context->tell(GroupStart{});
  ++context->thread().group_depth;
}

void end_group(Locked& context, bool launches) {
  std::uint32_t& depth = context->thread().group_depth;
  const char* cause = depth == 0 ? "no group is open" : "the group holds a call that is not valid";
  if (depth > 0) --depth;
  try {
    submit_and_settle(context, GroupEnd{launches}, cause);
  } catch (const NcclFailure&) {
    if (depth == 0) end_captured_group(context, false);
    throw;
  }
  if (depth == 0) end_captured_group(context, launches);
}

void init_all(Locked& context, ncclComm_t* handles, int size, const int* devices) {
  require_argument(handles != nullptr, kNullOutput);
  require_argument(size >= 0, "the number of devices is negative");
  const auto device_of = [=](int rank) { return devices != nullptr ? devices[rank] : rank; };
  for (int rank = 0; rank < size; ++rank) {
    require_argument(device::is_visible(device_of(rank)), "no such device");
  }
  const std::uint64_t key = new_key(context);
  if (ncclUniqueId unused{}; device::is_hostile()) {
    RANKTAPE_NCCL_REENTER(context, ncclGetUniqueId, &unused);
  }
  start_group(context);
  for (int rank = 0; rank < size; ++rank) {
    init_rank(context, &handles[rank], key, size, rank, device_of(rank), blocks(nullptr));
  }
  end_group(context, true);
}

void split(Locked& context, ncclComm_t parent_handle, int color, int key, ncclComm_t* handle) {
  Communicator& parent = communicator_of(context, parent_handle);
  require_argument(handle != nullptr, kNullOutput);
  *handle = nullptr;
  const CommId child =
      color == NCCL_SPLIT_NOCOLOR
          ? 0
          : add_communicator(context, parent.device, parent.is_blocking, handle, &parent);
  submit_and_settle(context,
                    CommSplit{.comm = child,
                              .parent = parent.id,
                              .color = color,
                              .key = key,
                              .is_blocking = parent.is_blocking},
                    "the communicator cannot be split here");
}

void shrink(Locked& context, ncclComm_t parent_handle, int* excluded, int count, ncclComm_t* handle,
            bool aborts_parent) {
  Communicator& parent = communicator_of(context, parent_handle);
  require_argument(handle != nullptr, kNullOutput);
  require_argument(excluded != nullptr && count > 0, "no rank is excluded");
  std::sort(excluded, excluded + count);  // C3
  if (aborts_parent) drain(context, parent.device);
  const CommId child =
      add_communicator(context, parent.device, parent.is_blocking, handle, &parent);
  submit_and_settle(context,
                    CommShrink{.comm = child,
                               .parent = parent.id,
                               .excluded = {excluded, excluded + count},
                               .aborts_parent = aborts_parent,
                               .is_blocking = parent.is_blocking},
                    "an excluded rank is out of range, or is the caller");
}

void end(Locked& context, ncclComm_t handle, Ending ending) {
  if (handle == nullptr) return;  // C4
  // C1: a creation that has failed, or that takes too long, is given up in this way.
  Communicator* const unready =
      ending == Ending::abort ? find_communicator(context, handle) : nullptr;
  Communicator& communicator =
      unready != nullptr && !unready->is_blocking ? *unready : communicator_of(context, handle);
  // A GPU would long since have finished what it could, but here that may not have been demanded.
  if (ending == Ending::abort || ending == Ending::revoke) drain(context, communicator.device);
  communicator.is_ended = ending == Ending::abort || ending == Ending::destroy;
  require_success(context.await(context->ask(CommEnd{communicator.id, ending})).result,
                  "the communicator cannot be ended in this way now");
  ++context->epoch(communicator.device);
}

template <class T>
void give(T* out, T value) {
  require_argument(out != nullptr, kNullOutput);
  *out = value;
}

}  // namespace

Communicator* find_communicator(Locked& context, ncclComm_t handle) {
  const auto found = context->communicators.find(handle);
  if (found == context->communicators.end()) return nullptr;
  Communicator* const communicator = found->second.get();
  if (!communicator->is_ended) follow_creation(context, *communicator);
  return communicator->is_ended ? nullptr : communicator;
}

Communicator& communicator_of(Locked& context, ncclComm_t handle) {
  Communicator* communicator = find_communicator(context, handle);
  require_argument(communicator != nullptr, "the communicator is null, unknown or destroyed");
  require_argument(communicator->size != 0, "the communicator's creation has not finished");
  return *communicator;
}

// clang-format off
RANKTAPE_NCCL_ENTRY(ncclGetUniqueId, (ncclUniqueId* id), get_unique_id(context, id))

RANKTAPE_NCCL_ENTRY(ncclCommInitRank, (ncclComm_t* comm, int size, ncclUniqueId id, int rank),
    init_rank(context, comm, key_of(id), size, rank, device::current(), blocks(nullptr)))
RANKTAPE_NCCL_ENTRY(ncclCommInitRankConfig,
    (ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config),
    init_rank(context, comm, key_of(id), size, rank, device::current(), blocks(config)))
RANKTAPE_NCCL_ENTRY(ncclCommInitRankScalable,
    (ncclComm_t* comm, int size, int rank, int id_count, ncclUniqueId* ids, ncclConfig_t* config),
    require_argument(ids != nullptr && id_count > 0, "there is no unique id");
    init_rank(context, comm, key_of(ids[0]), size, rank, device::current(), blocks(config)))
RANKTAPE_NCCL_ENTRY(ncclCommInitAll, (ncclComm_t* comms, int size, const int* devices),
    init_all(context, comms, size, devices))
RANKTAPE_NCCL_ENTRY(ncclCommSplit, (ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t*),
    split(context, comm, color, key, child))
RANKTAPE_NCCL_ENTRY(ncclCommShrink,
    (ncclComm_t comm, int* excluded, int count, ncclComm_t* child, ncclConfig_t*, int flags),
    shrink(context, comm, excluded, count, child, (flags & NCCL_SHRINK_ABORT) != 0))

RANKTAPE_NCCL_ENTRY(ncclCommFinalize, (ncclComm_t comm), end(context, comm, Ending::finalize))
RANKTAPE_NCCL_ENTRY(ncclCommDestroy, (ncclComm_t comm), end(context, comm, Ending::destroy))
RANKTAPE_NCCL_ENTRY(ncclCommAbort, (ncclComm_t comm), end(context, comm, Ending::abort))
RANKTAPE_NCCL_ENTRY(ncclCommRevoke, (ncclComm_t comm, int), end(context, comm, Ending::revoke))

RANKTAPE_NCCL_ENTRY(ncclCommCount, (ncclComm_t comm, int* size),
    give(size, communicator_of(context, comm).size))
RANKTAPE_NCCL_ENTRY(ncclCommUserRank, (ncclComm_t comm, int* rank),
    give(rank, communicator_of(context, comm).rank))
RANKTAPE_NCCL_ENTRY(ncclCommCuDevice, (ncclComm_t comm, int* ordinal),
    give(ordinal, communicator_of(context, comm).device))
RANKTAPE_NCCL_ENTRY(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* error),
    give(error, state_of(context, comm)))

RANKTAPE_NCCL_ENTRY(ncclGroupStart, (), start_group(context))
RANKTAPE_NCCL_ENTRY(ncclGroupEnd, (), end_group(context, true))
// The estimate stays undefined: virtual GPUs have no model of time.
RANKTAPE_NCCL_ENTRY(ncclGroupSimulateEnd, (ncclSimInfo_t*), end_group(context, false))
// clang-format on

}  // namespace ranktape::ordering
