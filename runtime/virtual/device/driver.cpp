// The CUDA driver, as far as programs built on the runtime ask it directly. The library's soname is
// libcuda.so.1, so a dlopen of the driver finds it and never a real one.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/device/inventory.hpp"

namespace ranktape::device {
namespace {

// A device's primary context is the address of its element.
std::array<char, kGpusMax> context_handles;

CUcontext context_of(int device) { return reinterpret_cast<CUcontext>(&context_handles[device]); }

// Stores an answer about a device, if there is such a device.
template <typename Value, typename Compute>
CUresult answer(Value* out, CUdevice device, Compute compute) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *out = compute();
  return CUDA_SUCCESS;
}

CUresult init(unsigned /*flags*/) {
  return visible_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult get_version(int* version) {
  if (version == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *version = cuda_version();
  return CUDA_SUCCESS;
}

// The driver numbers its errors as the runtime does.
CUresult get_error_string(CUresult error, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *text = error_text(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult get_count(int* count) { return answer(count, 0, visible_count); }

CUresult get_device(CUdevice* out, int device) {
  return answer(out, device, [&] { return device; });
}

CUresult get_name(char* name, int size, CUdevice device) {
  if (name == nullptr || size <= 0) return CUDA_ERROR_INVALID_VALUE;
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  std::snprintf(name, size, "%s", kName);
  return CUDA_SUCCESS;
}

CUresult get_uuid(CUuuid* out, CUdevice device) {
  return answer(out, device, [&] {
    CUuuid id;
    std::memcpy(id.bytes, uuid(physical(device)).data(), sizeof id.bytes);
    return id;
  });
}

CUresult get_total_memory(std::size_t* bytes, CUdevice device) {
  return answer(bytes, device, [] { return kMemoryBytes; });
}

CUresult get_attribute(int* value, CUdevice_attribute which, CUdevice device) {
  return answer(value, device,
                [&] { return attribute(static_cast<cudaDeviceAttr>(which), device); });
}

CUresult get_context_state(CUdevice device, unsigned* flags, int* is_active) {
  if (flags != nullptr) *flags = 0;
  return answer(is_active, device, [&] { return has_context(device) ? 1 : 0; });
}

CUresult retain_context(CUcontext* context, CUdevice device) {
  return answer(context, device, [&] {
    create_context(device);
    return context_of(device);
  });
}

CUresult release_context(CUdevice device) {
  return is_visible(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult get_current_context(CUcontext* context) {
  return answer(context, current(),
                [] { return has_context(current()) ? context_of(current()) : nullptr; });
}

CUresult set_current_context(CUcontext context) {
  if (context == nullptr) return CUDA_SUCCESS;
  for (int device = 0; device < visible_count(); ++device) {
    if (context == context_of(device)) return static_cast<CUresult>(set_current(device));
  }
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult get_context_device(CUdevice* device) { return answer(device, current(), current); }

// PyTorch resolves every driver function that it knows before it uses any, so a lookup must
// succeed and only the call may fail. Each name that is asked for gets a function of its own.
constexpr std::size_t kRefusalsMax = 1024;

struct Refusals {
  std::vector<std::string> names;
};

CUresult refuse_slot(std::size_t slot) {
  const std::string name = Guarded<Refusals>()->names[slot];
  if (name == "cuGetExportTable") {  // I4: the private way in which a runtime starts
    explain_refusal("a statically linked CUDA runtime",
                    "link with `nvcc -cudart shared` and libnccl.so, and leave out the libraries "
                    "that bring a runtime of their own, such as cuBLAS");
  } else {
    explain_refusal(name.c_str());
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

template <std::size_t... kSlots>
auto* refusal_at(std::size_t slot, std::index_sequence<kSlots...> /*slots*/) {
  static constexpr std::array<CUresult (*)(), sizeof...(kSlots)> kFunctions = {
      [] { return refuse_slot(kSlots); }...};
  return kFunctions[slot];
}

void* refusal_for(std::string_view name) {
  const Guarded<Refusals> refusals;
  std::vector<std::string>& names = refusals->names;
  const std::size_t slot = std::ranges::find(names, name) - names.begin();
  if (slot == kRefusalsMax) return nullptr;
  if (slot == names.size()) names.emplace_back(name);
  return reinterpret_cast<void*>(refusal_at(slot, std::make_index_sequence<kRefusalsMax>()));
}

CUresult get_address(const char* name, void** function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status);

// Each modelled call: its name for lookups, its exported name, its code and its parameters.
#define DRIVER_CALLS(X)                                                                          \
  X(cuInit, cuInit, init, (unsigned a), (a))                                                     \
  X(cuDriverGetVersion, cuDriverGetVersion, get_version, (int* a), (a))                          \
  X(cuGetErrorString, cuGetErrorString, get_error_string, (CUresult a, const char** b), (a, b))  \
  X(cuDeviceGetCount, cuDeviceGetCount, get_count, (int* a), (a))                                \
  X(cuDeviceGet, cuDeviceGet, get_device, (CUdevice * a, int b), (a, b))                         \
  X(cuDeviceGetName, cuDeviceGetName, get_name, (char* a, int b, CUdevice c), (a, b, c))         \
  X(cuDeviceGetUuid, cuDeviceGetUuid_v2, get_uuid, (CUuuid * a, CUdevice b), (a, b))             \
  X(cuDeviceTotalMem, cuDeviceTotalMem_v2, get_total_memory, (std::size_t * a, CUdevice b),      \
    (a, b))                                                                                      \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute, get_attribute,                                   \
    (int* a, CUdevice_attribute b, CUdevice c), (a, b, c))                                       \
  X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, get_context_state,                   \
    (CUdevice a, unsigned* b, int* c), (a, b, c))                                                \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, retain_context,                          \
    (CUcontext * a, CUdevice b), (a, b))                                                         \
  X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, release_context, (CUdevice a), (a)) \
  X(cuCtxGetCurrent, cuCtxGetCurrent, get_current_context, (CUcontext * a), (a))                 \
  X(cuCtxSetCurrent, cuCtxSetCurrent, set_current_context, (CUcontext a), (a))                   \
  X(cuCtxGetDevice, cuCtxGetDevice, get_context_device, (CUdevice * a), (a))                     \
  X(cuGetProcAddress, cuGetProcAddress_v2, get_address,                                          \
    (const char* a, void** b, int c, cuuint64_t d, CUdriverProcAddressQueryResult* e),           \
    (a, b, c, d, e))

void* find_entry_point(std::string_view wanted) {
#define MATCH(name, symbol, code, parameters, arguments) \
  if (wanted == #name) return reinterpret_cast<void*>(code);
  DRIVER_CALLS(MATCH)
#undef MATCH
  return refusal_for(wanted);
}

CUresult get_address(const char* name, void** function, int /*version*/, cuuint64_t /*flags*/,
                     CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *function = find_entry_point(name);
  if (status != nullptr) {
    *status =
        *function == nullptr ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND : CU_GET_PROC_ADDRESS_SUCCESS;
  }
  return CUDA_SUCCESS;
}

cudaError_t get_address_for_runtime(const char* name, void** function,
                                    cudaDriverEntryPointQueryResult* status) {
  if (name == nullptr || function == nullptr) return report(cudaErrorInvalidValue);
  *function = find_entry_point(name);
  if (status != nullptr) {
    *status =
        *function == nullptr ? cudaDriverEntryPointSymbolNotFound : cudaDriverEntryPointSuccess;
  }
  return cudaSuccess;
}

}  // namespace

#define DEFINE(name, symbol, code, parameters, arguments) \
  RANKTAPE_DEVICE_API CUresult symbol parameters { return code arguments; }
DRIVER_CALLS(DEFINE)
#undef DEFINE

// NVRTC looks this up with dlsym. It goes on after a refusal, but crashes if the name is absent.
RANKTAPE_DEVICE_API CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

RANKTAPE_DEVICE_API cudaError_t cudaGetDriverEntryPoint(const char* name, void** function,
                                                        unsigned long long /*flags*/,
                                                        cudaDriverEntryPointQueryResult* status) {
  return get_address_for_runtime(name, function, status);
}

RANKTAPE_DEVICE_API cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned /*version*/, unsigned long long /*flags*/,
    cudaDriverEntryPointQueryResult* status) {
  return get_address_for_runtime(name, function, status);
}

}  // namespace ranktape::device
