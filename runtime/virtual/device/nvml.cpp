// NVML, as far as frameworks and launchers ask it: programs count GPUs through it before they start
// CUDA, and a real one would count the machine's. It lists physical GPUs; callers apply
// CUDA_VISIBLE_DEVICES. NVIDIA ships nvml.h in no wheel that we need, so the few types are spelt
// out here.
#include <array>
#include <cstdio>
#include <cstring>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/inventory.hpp"

extern "C" [[gnu::weak, gnu::visibility("default")]] std::size_t ranktape_virtual_used_bytes(int);

namespace ranktape::device {
namespace {

enum Status : int {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
};

// The first release that runs CUDA 13.
constexpr const char* kDriverVersion = "580.0";

// A GPU's handle is the address of its element.
using Handle = const char*;
const std::array<char, kGpusMax> kHandles{};

struct MemoryInfo {
  unsigned long long total, free, used;
};

struct MemoryInfoV2 {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

struct PciInfo {
  std::array<char, 16> short_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> id;
};

bool is_gpu(Handle gpu) {
  return gpu >= kHandles.data() && gpu < kHandles.data() + installed_count();
}
int index_of(Handle gpu) { return static_cast<int>(gpu - kHandles.data()); }

// By this process, like all of a virtual GPU's memory.
std::size_t used_bytes(Handle gpu) {
  return &ranktape_virtual_used_bytes != nullptr ? ranktape_virtual_used_bytes(index_of(gpu)) : 0;
}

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

RANKTAPE_DEVICE_API int nvmlDeviceGetHandleByUUID(const char* text, Handle* gpu) {
  if (text == nullptr) return kInvalidArgument;
  for (int index = 0, count = installed_count(); index < count; ++index) {
    if (std::strcmp(text, uuid_text(index).data()) == 0) return store(gpu, kHandles.data() + index);
  }
  return kNotFound;
}

RANKTAPE_DEVICE_API int nvmlDeviceGetIndex(Handle gpu, int* index) {
  return is_gpu(gpu) ? store(index, index_of(gpu)) : kInvalidArgument;
}

RANKTAPE_DEVICE_API int nvmlDeviceGetMinorNumber(Handle gpu, int* number) {
  return nvmlDeviceGetIndex(gpu, number);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetPciInfo_v3(Handle gpu, PciInfo* out) {
  if (!is_gpu(gpu)) return kInvalidArgument;
  PciInfo info{.domain = static_cast<unsigned char>(pci_domain(index_of(gpu))),
               .bus = static_cast<unsigned char>(pci_bus(index_of(gpu)))};
  std::snprintf(info.short_id.data(), info.short_id.size(), "%04X:%02X:00.0", info.domain,
                info.bus);
  std::snprintf(info.id.data(), info.id.size(), "%08X:%02X:00.0", info.domain, info.bus);
  return store(out, info);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetCudaComputeCapability(Handle gpu, int* major, int* minor) {
  if (!is_gpu(gpu) || store(major, kComputeMajor) != kSuccess) return kInvalidArgument;
  return store(minor, 0);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetMemoryInfo(Handle gpu, MemoryInfo* out) {
  if (!is_gpu(gpu)) return kInvalidArgument;
  const std::size_t used = used_bytes(gpu);
  return store(out, {kMemoryBytes, kMemoryBytes - used, used});
}

RANKTAPE_DEVICE_API int nvmlDeviceGetMemoryInfo_v2(Handle gpu, MemoryInfoV2* out) {
  if (!is_gpu(gpu) || out == nullptr) return kInvalidArgument;
  const std::size_t used = used_bytes(gpu);
  return store(out, {out->version, kMemoryBytes, 0, kMemoryBytes - used, used});
}

RANKTAPE_DEVICE_API int nvmlDeviceGetName(Handle /*gpu*/, char* name, unsigned size) {
  return copy_text(kName, name, size);
}

RANKTAPE_DEVICE_API int nvmlDeviceGetUUID(Handle gpu, char* text, unsigned size) {
  return is_gpu(gpu) ? copy_text(uuid_text(index_of(gpu)).data(), text, size) : kInvalidArgument;
}

// PyTorch asks when it runs out of memory. No other process takes any of a virtual GPU's.
RANKTAPE_DEVICE_API int nvmlDeviceGetComputeRunningProcesses(Handle /*gpu*/, unsigned* count) {
  return store(count, 0U);
}

RANKTAPE_DEVICE_API int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return copy_text(kDriverVersion, text, size);
}

// The names that nvml.h gave these in other releases.
#define ALIAS(name, target) \
  RANKTAPE_DEVICE_API __attribute__((alias(#target))) decltype(target) name;
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)
ALIAS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses)
ALIAS(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetComputeRunningProcesses)

// There are no sensors and no links. Monitors expect this answer of a GPU that lacks one.
RANKTAPE_DEVICE_API int nvmlDeviceGetClockInfo() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetCpuAffinity() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetMigMode() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetNvLinkState() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetPowerUsage() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetTemperature() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetUtilizationRates() { return kNotSupported; }

// PyTorch insists that these exist.
RANKTAPE_DEVICE_API int nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
RANKTAPE_DEVICE_API int nvmlSystemGetCudaDriverVersion_v2() { return kNotSupported; }

}  // namespace ranktape::device
