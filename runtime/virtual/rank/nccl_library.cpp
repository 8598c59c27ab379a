// NCCL's entry points that concern no communication: errors, the version, memory, and the calls
// that virtual GPUs refuse.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/rank/nccl_entry.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

constexpr const char* kRefusal =
    "not supported by ranktape's virtual GPUs: leave it out under `ranktape sim`, or use "
    "`ranktape record` on real GPUs";

thread_local std::array<char, 512> last_error{};

// Frameworks compare it with the version that they were built for.
int version_of_loaded_nccl() {
  thread_local bool is_asking = false;  // this very library may have been loaded under that name
  int version = NCCL_VERSION_CODE;
  if (std::exchange(is_asking, true)) return version;
  if (void* library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD)) {  // I2
    if (void* function = dlsym(library, "ncclGetVersion")) {
      reinterpret_cast<ncclResult_t (*)(int*)>(function)(&version);
    }
    dlclose(library);
  }
  is_asking = false;
  return version;
}

void allocate(Locked& context, void** pointer, std::size_t bytes) {
  require_argument(pointer != nullptr, "the pointer's address is null");
  if (bytes != 0) wait_if_hostile(context, device::current(), "ncclMemAlloc");
  *pointer = bytes == 0 ? nullptr : device::allocate(device::current(), bytes);
  if (bytes != 0 && *pointer == nullptr) throw NcclFailure{ncclUnhandledCudaError, "out of memory"};
}

void release(Locked& context, void* pointer) {
  if (pointer == nullptr) return;
  const device::Memory memory = device::classify(pointer);
  require_argument(memory.base == pointer && memory.kind == device::MemoryKind::kDevice,
                   "ncclMemAlloc did not give this pointer");
  // No tape holds this call, so the rules cannot speak of it.
  wait_if_hostile(context, memory.device, "ncclMemFree");
  context.while_unlocked([&] { device::release(pointer); });
}

}  // namespace

void require_argument(bool condition, const char* cause) {
  if (!condition) throw NcclFailure{ncclInvalidArgument, cause};
}

void require_success(Result result, const char* cause) {
  if (is_failure(result)) throw NcclFailure{static_cast<ncclResult_t>(result), cause};
}

ncclResult_t fail(const char* entry, const NcclFailure& failure) {
  std::snprintf(last_error.data(), last_error.size(), "%s: %s", entry, failure.cause.c_str());
  return failure.result;
}

ncclResult_t fail_loudly(const char* entry, const NcclFailure& failure) {
  fail(entry, failure);
  std::fprintf(stderr, "ranktape: %s\n", last_error.data());
  return failure.result;
}

RANKTAPE_NCCL_NAMES(const char*, ncclGetLastError, (ncclComm_t))
const char* entry_ncclGetLastError(ncclComm_t /*communicator*/) { return last_error.data(); }

RANKTAPE_NCCL_NAMES(const char*, ncclGetErrorString, (ncclResult_t))
const char* entry_ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts = {"no error",
                                 "unhandled cuda error",
                                 "unhandled system error",
                                 "internal error",
                                 "invalid argument",
                                 "invalid usage",
                                 "remote process exited or there was a network error",
                                 "NCCL operation in progress",
                                 "timeout"};
  const auto index = static_cast<std::size_t>(result);
  return index < kTexts.size() ? kTexts[index] : "unknown result code";
}

// It takes no lock of ours, since it takes the loader's.
RANKTAPE_NCCL_NAMES(ncclResult_t, ncclGetVersion, (int*))
ncclResult_t entry_ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = version_of_loaded_nccl();
  return ncclSuccess;
}

// clang-format off
RANKTAPE_NCCL_ENTRY(ncclMemAlloc, (void** pointer, size_t bytes), allocate(context, pointer, bytes))
RANKTAPE_NCCL_ENTRY(ncclMemFree, (void* pointer), release(context, pointer))

// Registration only makes a real transport faster. A null window is NCCL's answer too, where
// there is no symmetric memory.
RANKTAPE_NCCL_ENTRY(ncclCommRegister, (ncclComm_t comm, void* buffer, size_t, void** handle),
    communicator_of(context, comm);
    require_argument(handle != nullptr, "the handle's address is null");
    *handle = buffer)
RANKTAPE_NCCL_ENTRY(ncclCommDeregister, (ncclComm_t comm, void*), communicator_of(context, comm))
RANKTAPE_NCCL_ENTRY(ncclCommWindowRegister, (ncclComm_t comm, void*, size_t, void** window, int),
    communicator_of(context, comm);
    require_argument(window != nullptr, "the window's address is null");
    *window = nullptr)
RANKTAPE_NCCL_ENTRY(ncclCommWindowDeregister, (ncclComm_t comm, void*), communicator_of(context, comm))

// A virtual communicator holds no device memory.
RANKTAPE_NCCL_ENTRY(ncclCommMemStats, (ncclComm_t comm, int, std::uint64_t* value),
    communicator_of(context, comm);
    require_argument(value != nullptr, "the value's address is null");
    *value = 0)
// clang-format on

// The rest of what takes a communicator. None of it may reach the real library, which would take
// our handles for its own structures.
#define REFUSE(name)                          \
  RANKTAPE_NCCL_NAMES(ncclResult_t, name, ()) \
  ncclResult_t entry_##name() { return fail_loudly(#name, {ncclInvalidUsage, kRefusal}); }

REFUSE(ncclCommGetUniqueId)
REFUSE(ncclCommGrow)
REFUSE(ncclCommQueryProperties)
REFUSE(ncclCommResume)
REFUSE(ncclCommSuspend)
REFUSE(ncclDevCommCreate)
REFUSE(ncclDevCommDestroy)
REFUSE(ncclGetCftDeviceLeInfo)
REFUSE(ncclGetLsaDevicePointer)
REFUSE(ncclGetLsaMultimemDevicePointer)
REFUSE(ncclGetMultimemDeviceLeInfo)
REFUSE(ncclGetMultimemDevicePointer)
REFUSE(ncclGetPeerDeviceLeInfo)
REFUSE(ncclGetPeerDevicePointer)
REFUSE(ncclPutSignal)
REFUSE(ncclSignal)
REFUSE(ncclWaitSignal)
REFUSE(ncclWinGetUserPtr)

// These return a plain value, so there is no way to fail but to stop.
#define REFUSE_FATALLY(name)                          \
  RANKTAPE_NCCL_NAMES(void, name, ())                 \
  void entry_##name() {                               \
    fail_loudly(#name, {ncclInvalidUsage, kRefusal}); \
    std::abort();                                     \
  }

REFUSE_FATALLY(ncclTeamCft)
REFUSE_FATALLY(ncclTeamCftMultimem)
REFUSE_FATALLY(ncclTeamLsa)
REFUSE_FATALLY(ncclTeamRail)
REFUSE_FATALLY(ncclTeamRankToLsa)
REFUSE_FATALLY(ncclTeamRankToWorld)
REFUSE_FATALLY(ncclTeamWorld)

}  // namespace ranktape::ordering
