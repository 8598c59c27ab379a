// Every other function of the CUDA runtime. Left to the real one, it would blame the driver's
// version; here it fails with its name.
#include <string_view>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/device/export.hpp"

namespace {

cudaError_t refuse_by_name(const char* name) {
  const auto has = [name](const char* part) {
    return std::string_view(name).find(part) != std::string_view::npos;
  };
  using ranktape::device::refuse;
  if (has("Symbol")) return refuse(name, "keep the values in memory from cudaMalloc");
  if (has("Ipc")) return refuse(name, "send the data with ncclSend and ncclRecv");
  if (has("Memcpy") || has("Memset")) return refuse(name, "use its plain or 2D form");
  if ((has("Graph") && !has("Graphics")) || has("Capture")) {
    return refuse(name, "capture the whole graph from streams");
  }
  return refuse(name);
}

}  // namespace

// No argument is read, so one definition serves every version's signature. It is weak, and so gives
// way to a function that is modelled.
#define REFUSE(symbol, name)                                                                \
  RANKTAPE_DEVICE_API __attribute__((weak)) cudaError_t refuse_##symbol() __asm__(#symbol); \
  cudaError_t refuse_##symbol() { return refuse_by_name(#name); }

// The build lists them, from the headers of CUDA 12 and 13.
#include "runtime_functions.inc"
