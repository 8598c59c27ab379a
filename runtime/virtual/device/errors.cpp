// The calling thread's last error, and the words for it.
#include <algorithm>
#include <array>
#include <cstdio>
#include <set>
#include <string>
#include <utility>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"

extern "C" [[gnu::weak, gnu::visibility("default")]] const char* Py_GetVersion();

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
    WORDING(cudaErrorInvalidConfiguration, "invalid configuration argument"),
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
    WORDING(cudaErrorStreamCaptureMerge,
            "operation would result in a merge of separate capture sequences"),
    WORDING(cudaErrorStreamCaptureUnmatched,
            "capture was not ended in the same stream as it began"),
    WORDING(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    WORDING(cudaErrorStreamCaptureIsolation,
            "dependency created on uncaptured work in another stream"),
    WORDING(cudaErrorCapturedEvent,
            "operation not permitted on an event last recorded in a capturing stream"),
    WORDING(cudaErrorGraphExecUpdateFailure, "the graph update was not performed"),
    WORDING(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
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
thread_local std::array<char, 1024> last_refusal{};

struct Mentions {
  std::set<std::string> texts;
};

}  // namespace

cudaError_t report(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

bool is_python() { return &Py_GetVersion != nullptr; }

bool is_first_mention(const char* text) { return Guarded<Mentions>()->texts.emplace(text).second; }

void explain_refusal(const char* what, const char* way_forward) {
  std::snprintf(last_refusal.data(), last_refusal.size(),
                "ranktape's virtual GPUs do not support %.700s: %s", what, way_forward);
  if (!is_python() && is_first_mention(what)) std::fprintf(stderr, "%s\n", last_refusal.data());
}

cudaError_t refuse(const char* what, const char* way_forward) {
  explain_refusal(what, way_forward);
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
