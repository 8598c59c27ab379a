// Counting and selecting devices.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <vector>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/device/inventory.hpp"
#include "runtime/virtual/device/visibility.hpp"
#include "traces/environment.hpp"

namespace ranktape::device {
namespace {

thread_local int current_device = 0;
std::array<std::atomic<bool>, kGpusMax> contexts;
std::array<std::atomic<unsigned>, kGpusMax> device_flags;

// Read at the first CUDA call and not at load time, since scripts set the variable themselves.
const std::vector<int>& visible_gpus() {
  static const auto* const gpus = [] {
    loads_eagerly();
    if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
      return new std::vector<int>(parse_visible_devices(list, physical_count()));
    }
    auto* all = new std::vector<int>(physical_count());
    std::iota(all->begin(), all->end(), 0);
    return all;
  }();
  return *gpus;
}

}  // namespace

bool is_hostile() {
  static const bool answer = std::getenv(environment::kHostile) != nullptr;
  return answer;
}

bool loads_eagerly() {
  static const bool answer = [] {
    const char* mode = std::getenv("CUDA_MODULE_LOADING");
    return mode != nullptr && std::string_view(mode) == "EAGER";
  }();
  return answer;
}

int physical_count() { return installed_count(); }
int visible_count() { return static_cast<int>(visible_gpus().size()); }
bool is_visible(int device) { return device >= 0 && device < visible_count(); }
int physical(int device) { return visible_gpus()[device]; }
int current() { return current_device; }

cudaError_t check_visible(int device) {
  if (is_visible(device)) return cudaSuccess;
  return report(visible_count() == 0 ? cudaErrorNoDevice : cudaErrorInvalidDevice);
}

cudaError_t set_current(int device) {
  if (const cudaError_t error = check_visible(device)) return error;
  current_device = device;
  create_context(device);
  return cudaSuccess;
}

bool has_context(int device) { return contexts[device]; }
void create_context(int device) { contexts[device] = true; }

int cuda_version() {
  // The loaded runtime would look for a driver before it told its version, so its name has to do.
  constexpr int kLastOfCuda12 = 12090;
  void* const cuda12 = dlopen("libcudart.so.12", RTLD_LAZY | RTLD_NOLOAD);
  if (cuda12 == nullptr) return CUDART_VERSION;
  dlclose(cuda12);
  return kLastOfCuda12;
}

// Tells the recorder and the Python side that the GPUs are virtual.
RANKTAPE_DEVICE_API int ranktape_virtual_gpus() { return physical_count(); }

RANKTAPE_DEVICE_API cudaError_t cudaGetDeviceCount(int* count) {
  if (count == nullptr) return report(cudaErrorInvalidValue);
  *count = visible_count();
  return check_visible(0);
}

RANKTAPE_DEVICE_API cudaError_t cudaGetDevice(int* device) {
  if (device == nullptr) return report(cudaErrorInvalidValue);
  *device = current();
  return check_visible(*device);
}

RANKTAPE_DEVICE_API cudaError_t cudaSetDevice(int device) { return set_current(device); }

// The flags only choose how the host waits.
RANKTAPE_DEVICE_API cudaError_t cudaSetDeviceFlags(unsigned flags) {
  if (const cudaError_t error = check_visible(current())) return error;
  device_flags[current()] = flags;
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  if (flags == nullptr) return report(cudaErrorInvalidValue);
  *flags = device_flags[current()] | cudaDeviceMapHost;
  return check_visible(current());
}

RANKTAPE_DEVICE_API cudaError_t cudaRuntimeGetVersion(int* version) {
  if (version == nullptr) return report(cudaErrorInvalidValue);
  *version = cuda_version();
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t cudaDriverGetVersion(int* version) {
  if (version == nullptr) return report(cudaErrorInvalidValue);
  *version = cuda_version();
  return cudaSuccess;
}

// Without peer access, programs copy between devices with calls that the recorder sees.
RANKTAPE_DEVICE_API cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  if (can_access == nullptr) return report(cudaErrorInvalidValue);
  *can_access = 0;
  return check_visible(is_visible(device) ? peer : device);
}

RANKTAPE_DEVICE_API cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  if (const cudaError_t error = check_visible(peer)) return error;
  return report(cudaErrorPeerAccessUnsupported);
}

RANKTAPE_DEVICE_API cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  if (const cudaError_t error = check_visible(peer)) return error;
  return report(cudaErrorPeerAccessNotEnabled);
}

// As on a GPU with no profiler attached, these do nothing.
RANKTAPE_DEVICE_API cudaError_t cudaProfilerStart() { return cudaSuccess; }
RANKTAPE_DEVICE_API cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // namespace ranktape::device
