// What the NCCL entry points share.
#pragma once

#include <dlfcn.h>
#include <nccl.h>

#include <exception>
#include <string>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Thrown to end an NCCL entry point with this result.
struct NcclFailure {
  ncclResult_t result;
  std::string cause;
};

void require_argument(bool condition, const char* cause);
// Throws if the machine's result is a failure.
void require_success(Result result, const char* cause);

// The communicator, or null if the handle is null, unknown or ended.
Communicator* find_communicator(Locked& context, ncclComm_t handle);
// Throws where that gives null, and for a communicator whose creation has not finished.
Communicator& communicator_of(Locked& context, ncclComm_t handle);

// Keeps the cause for ncclGetLastError, and returns the result.
ncclResult_t fail(const char* entry, const NcclFailure& failure);
// The same, and prints it: for failures that real NCCL would not have had.
ncclResult_t fail_loudly(const char* entry, const NcclFailure& failure);

// I5: calls one of our own entry points as NCCL does, by its exported name, and so through whatever
// interposes on it.
template <class Function, class... Arguments>
ncclResult_t reenter(Locked& context, const char* name, Arguments... arguments) {
  ncclResult_t result = ncclInternalError;
  context.while_unlocked([&] {
    if (void* function = dlsym(RTLD_DEFAULT, name)) {
      result = reinterpret_cast<Function*>(function)(arguments...);
    }
  });
  return result;
}
#define RANKTAPE_NCCL_REENTER(context, name, ...) \
  reenter<decltype(name)>(context, #name, __VA_ARGS__)

template <class Body>
ncclResult_t run_nccl_entry(const char* entry, const Body& body) {
  try {
    Locked context;
    body(context);
    return ncclSuccess;
  } catch (const NcclFailure& failure) {
    return fail(entry, failure);
  } catch (const CudaFailure&) {
    return fail(entry, {ncclUnhandledCudaError, "invalid CUDA stream or event"});
  } catch (const std::exception& error) {
    return fail_loudly(entry, {ncclSystemError, error.what()});
  }
}

}  // namespace ranktape::ordering

// Gives the entry point that is defined as `entry_NAME` its name, and its profiling name (I1).
#define RANKTAPE_NCCL_NAMES(Result, name, parameters)                    \
  RANKTAPE_DEVICE_API Result entry_##name parameters __asm__(#name);     \
  RANKTAPE_DEVICE_API Result entry_p##name parameters __asm__("p" #name) \
      __attribute__((alias(#name)));

// Defines an entry point. Its body, the last argument, may use `context` and the parameters.
#define RANKTAPE_NCCL_ENTRY(name, parameters, ...)                                        \
  RANKTAPE_NCCL_NAMES(ncclResult_t, name, parameters)                                     \
  ncclResult_t entry_##name parameters {                                                  \
    return run_nccl_entry(#name, [&]([[maybe_unused]] Locked& context) { __VA_ARGS__; }); \
  }
