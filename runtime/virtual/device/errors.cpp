// The calling thread's last error, and the words for it.
#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/internal.hpp"

namespace ranktape::device {
namespace {

struct Wording {
  cudaError_t error;
  const char* name;
  const char* text;
};

// The errors that virtual GPUs give, in CUDA's words, since programs match on them.
#define WORDING(error, text) \
  Wording { error, #error, text }
constexpr std::array kWordings = {
    WORDING(cudaSuccess, "no error"),
    WORDING(cudaErrorInvalidValue, "invalid argument"),
    WORDING(cudaErrorMemoryAllocation, "out of memory"),
    WORDING(cudaErrorInitializationError, "initialization error"),
    WORDING(cudaErrorCudartUnloading, "driver shutting down"),
    WORDING(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    WORDING(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    WORDING(cudaErrorInsufficientDriver,
            "CUDA driver version is insufficient for CUDA runtime version"),
    WORDING(cudaErrorDevicesUnavailable, "CUDA-capable device(s) is/are busy or unavailable"),
    WORDING(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    WORDING(cudaErrorInvalidDevice, "invalid device ordinal"),
    WORDING(cudaErrorDeviceUninitialized, "invalid device context"),
    WORDING(cudaErrorPeerAccessUnsupported,
            "peer access is not supported between these two devices"),
    WORDING(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    WORDING(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    WORDING(cudaErrorNotReady, "device not ready"),
    WORDING(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    WORDING(cudaErrorHostMemoryAlreadyRegistered,
            "part or all of the requested memory range is already mapped"),
    WORDING(cudaErrorHostMemoryNotRegistered,
            "pointer does not correspond to a registered memory region"),
    WORDING(cudaErrorLaunchFailure, "unspecified launch failure"),
    WORDING(cudaErrorNotPermitted, "operation not permitted"),
    WORDING(cudaErrorNotSupported, "operation not supported"),
    WORDING(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    WORDING(cudaErrorStreamCaptureInvalidated,
            "operation failed due to a previous error during capture"),
    WORDING(cudaErrorStreamCaptureImplicit,
            "operation would make the legacy stream depend on a capturing blocking stream"),
    WORDING(cudaErrorStreamCaptureWrongThread,
            "attempt to terminate a thread-local capture sequence from another thread"),
    WORDING(cudaErrorUnknown, "unknown error"),
};
#undef WORDING

constexpr Wording kUnrecognized{cudaErrorUnknown, "unrecognized error code",
                                "unrecognized error code"};

const Wording& wording(cudaError_t error) {
  const auto* found = std::ranges::find(kWordings, error, &Wording::error);
  return found == kWordings.end() ? kUnrecognized : *found;
}

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::array<char, 512> last_refusal{};

}  // namespace

cudaError_t report(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

void explain_refusal(const char* what) {
  std::snprintf(last_refusal.data(), last_refusal.size(),
                "ranktape's virtual GPUs do not support %s", what);
}

cudaError_t refuse(const char* what) {
  explain_refusal(what);
  return report(cudaErrorNotSupported);
}

const char* error_text(cudaError_t error) {
  const bool is_explained = error == cudaErrorNotSupported && last_refusal[0] != '\0';
  return is_explained ? last_refusal.data() : wording(error).text;
}

RANKTAPE_DEVICE_API cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}
RANKTAPE_DEVICE_API cudaError_t cudaPeekAtLastError() { return last_error; }
RANKTAPE_DEVICE_API const char* cudaGetErrorName(cudaError_t error) { return wording(error).name; }
RANKTAPE_DEVICE_API const char* cudaGetErrorString(cudaError_t error) { return error_text(error); }

}  // namespace ranktape::device
