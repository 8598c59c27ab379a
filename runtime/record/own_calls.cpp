#include "runtime/record/own_calls.hpp"

#include <cuda_runtime_api.h>

#include <array>

namespace ranktape::hooks {
namespace {

constinit thread_local std::array<cudaError_t, kMaxProviders> displaced_errors{};

template <class T>
std::optional<T> if_answered(cudaError_t error, T value) {
  return error == cudaSuccess ? std::optional(value) : std::nullopt;
}

}  // namespace

template <class Function, class... Arguments>
cudaError_t OwnCuda::call(Symbol& symbol, Arguments... arguments) const {
  static constinit Symbol peek_symbol{"cudaPeekAtLastError"};
  static constinit Symbol take_symbol{"cudaGetLastError"};
  if (!runtime_.is_loaded()) return cudaErrorSharedObjectSymbolNotFound;
  auto* function = runtime_.find<Function>(symbol);
  auto* peek = runtime_.find<cudaError_t()>(peek_symbol);
  auto* take = runtime_.find<cudaError_t()>(take_symbol);
  if (!function || !peek || !take) return cudaErrorSharedObjectSymbolNotFound;

  const cudaError_t jobs_error = peek();
  const cudaError_t result = function(arguments...);
  if (result != cudaSuccess && peek() != jobs_error) {
    take();
    if (jobs_error != cudaSuccess) displaced_error() = jobs_error;
  }
  return result;
}

#define RANKTAPE_CALL(name, ...)                      \
  [&] {                                               \
    static constinit Symbol symbol{#name};            \
    return call<decltype(name)>(symbol, __VA_ARGS__); \
  }()

cudaError_t& OwnCuda::displaced_error() const { return displaced_errors[runtime_.index()]; }

std::string OwnCuda::version() const {
  int code = 0;
  if (RANKTAPE_CALL(cudaRuntimeGetVersion, &code) != cudaSuccess) return "unknown";
  return std::to_string(code / 1000) + "." + std::to_string(code % 1000 / 10);
}

std::optional<int> OwnCuda::device() const {
  int device = 0;
  const cudaError_t error = RANKTAPE_CALL(cudaGetDevice, &device);
  return if_answered(error, device);
}

bool OwnCuda::set_device(int device) const {
  return RANKTAPE_CALL(cudaSetDevice, device) == cudaSuccess;
}

std::string OwnCuda::bus_id(int device) const {
  constexpr int kLength = 32;
  std::array<char, kLength + 1> text{};
  const cudaError_t error = RANKTAPE_CALL(cudaDeviceGetPCIBusId, text.data(), kLength, device);
  return error == cudaSuccess ? text.data() : "";
}

bool OwnCuda::is_capturing(cudaStream_t stream) const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return RANKTAPE_CALL(cudaStreamIsCapturing, stream, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

std::optional<int> OwnCuda::device_of(cudaStream_t stream) const {
  int device = 0;
  const cudaError_t error = RANKTAPE_CALL(cudaStreamGetDevice, stream, &device);  // from 12.8
  return if_answered(error, device);
}

std::optional<unsigned> OwnCuda::flags_of(cudaStream_t stream) const {
  unsigned flags = 0;
  const cudaError_t error = RANKTAPE_CALL(cudaStreamGetFlags, stream, &flags);
  return if_answered(error, flags);
}

void OwnCuda::relax_capture_mode() const {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  RANKTAPE_CALL(cudaThreadExchangeStreamCaptureMode, &mode);
}

OwnCuda::Pointer OwnCuda::describe(const void* address) const {
  cudaPointerAttributes attributes{};  // CUDA 12's is a prefix of this one
  if (RANKTAPE_CALL(cudaPointerGetAttributes, &attributes, address) != cudaSuccess) return {};
  switch (attributes.type) {
    case cudaMemoryTypeUnregistered: return {Memory::pageable, std::nullopt};
    case cudaMemoryTypeHost: return {Memory::pinned, std::nullopt};
    case cudaMemoryTypeDevice:
    case cudaMemoryTypeManaged: return {Memory::device, attributes.device};
  }
  return {};
}

cudaEvent_t OwnCuda::create_event() const {
  cudaEvent_t event = nullptr;
  const unsigned flags = cudaEventDisableTiming;
  return RANKTAPE_CALL(cudaEventCreateWithFlags, &event, flags) == cudaSuccess ? event : nullptr;
}

bool OwnCuda::record(cudaEvent_t event, cudaStream_t stream) const {
  return RANKTAPE_CALL(cudaEventRecord, event, stream) == cudaSuccess;
}

cudaError_t OwnCuda::query(cudaEvent_t event) const { return RANKTAPE_CALL(cudaEventQuery, event); }

std::string OwnNccl::version() const {
  static constinit Symbol symbol{"ncclGetVersion"};
  auto* function = nccl_.find<int(int*)>(symbol);
  int code = 0;
  if (function == nullptr || function(&code) != 0) return "unknown";
  const int major_unit = code < 10000 ? 1000 : 10000;  // the scheme changed with 2.9
  return std::to_string(code / major_unit) + "." + std::to_string(code % major_unit / 100) + "." +
         std::to_string(code % 100);
}

std::optional<int> OwnNccl::ask(Symbol& symbol, ncclComm* comm) const {
  auto* function = nccl_.find<int(ncclComm*, int*)>(symbol);
  int answer = 0;
  if (function == nullptr || function(comm, &answer) != 0) return std::nullopt;
  return answer;
}

Result OwnNccl::state(ncclComm* comm) const {
  static constinit Symbol symbol{"ncclCommGetAsyncError"};
  const auto answer = ask(symbol, comm);
  return answer ? from_nccl_result(*answer) : Result::internal_error;
}

std::optional<int> OwnNccl::size(ncclComm* comm) const {
  static constinit Symbol symbol{"ncclCommCount"};
  return ask(symbol, comm);
}

std::optional<int> OwnNccl::rank(ncclComm* comm) const {
  static constinit Symbol symbol{"ncclCommUserRank"};
  return ask(symbol, comm);
}

std::optional<int> OwnNccl::device(ncclComm* comm) const {
  static constinit Symbol symbol{"ncclCommCuDevice"};
  return ask(symbol, comm);
}

}  // namespace ranktape::hooks
