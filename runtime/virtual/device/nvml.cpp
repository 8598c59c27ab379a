// NVML, as far as PyTorch asks it: programs count GPUs through it before they start CUDA, and a
// real one would count the machine's. It lists physical GPUs; callers apply CUDA_VISIBLE_DEVICES.
// NVIDIA ships nvml.h in no wheel that we need, so the few types are spelt out here.
#include <array>
#include <cstdio>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/inventory.hpp"

namespace ranktape::device {
namespace {

enum Status : int {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
};

// A GPU's handle is the address of its element.
using Handle = const char*;
const std::array<char, kGpusMax> kHandles{};

Status copy_text(const char* text, char* out, unsigned size) {
  if (out == nullptr) return kInvalidArgument;
  const auto length = static_cast<unsigned>(std::snprintf(out, size, "%s", text));
  return length < size ? kSuccess : kInsufficientSize;
}

template <typename Value>
Status store(Value* out, Value value) {
  if (out == nullptr) return kInvalidArgument;
  *out = value;
  return kSuccess;
}

}  // namespace

RANKTAPE_DEVICE_API int nvmlInit() { return kSuccess; }
RANKTAPE_DEVICE_API int nvmlInit_v2() { return kSuccess; }
RANKTAPE_DEVICE_API int nvmlInitWithFlags() { return kSuccess; }
RANKTAPE_DEVICE_API int nvmlShutdown() { return kSuccess; }

RANKTAPE_DEVICE_API const char* nvmlErrorString(int status) {
  switch (status) {
    case kSuccess: return "Success";
    case kInvalidArgument: return "Invalid Argument";
    case kNotSupported: return "Not Supported";
    case kNotFound: return "Not Found";
    case kInsufficientSize: return "Insufficient Size";
    default: return "Unknown Error";
  }
}

RANKTAPE_DEVICE_API int nvmlDeviceGetCount_v2(unsigned* count) {
  return store(count, static_cast<unsigned>(installed_count()));
}

RANKTAPE_DEVICE_API int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* gpu) {
  if (index >= static_cast<unsigned>(installed_count())) return kInvalidArgument;
  return store(gpu, kHandles.data() + index);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetHandleByPciBusId_v2(const char* pci_id, Handle* gpu) {
  if (pci_id == nullptr) return kInvalidArgument;
  const int index = physical_at(pci_id);
  return index < 0 ? kNotFound : store(gpu, kHandles.data() + index);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetName(Handle /*gpu*/, char* name, unsigned size) {
  return copy_text(kName, name, size);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetUUID(Handle gpu, char* text, unsigned size) {
  if (gpu == nullptr) return kInvalidArgument;
  return copy_text(uuid_text(static_cast<int>(gpu - kHandles.data())).data(), text, size);
}

// PyTorch asks when it runs out of memory. No other process takes any of a virtual GPU's.
RANKTAPE_DEVICE_API int nvmlDeviceGetComputeRunningProcesses(Handle /*gpu*/, unsigned* count) {
  return store(count, 0U);
}

// PyTorch insists that these exist.
RANKTAPE_DEVICE_API int nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlSystemGetCudaDriverVersion_v2() { return kNotSupported; }

}  // namespace ranktape::device
