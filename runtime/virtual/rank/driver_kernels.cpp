// Kernels that are loaded and launched through the driver. One that has a host twin runs in its
// stream's order, and any other fails with its name.
#include <cuda.h>

#include <list>
#include <string>
#include <string_view>

#include "kernels/twins.hpp"
#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

struct Kernel {
  std::string name;
  int device = 0;
};

struct Module {
  int device = 0;
  std::string ptx;  // empty for machine code, whose kernels cannot be listed
  std::list<Kernel> kernels;
};

// None is unloaded, so that a stale handle never names another.
struct Modules {
  std::list<Module> loaded;
};

CUresult load(CUmodule* handle, const void* image) {
  if (handle == nullptr || image == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!device::has_context(device::current())) return CUDA_ERROR_INVALID_CONTEXT;
  std::string_view text = static_cast<const char*>(image);
  if (text.find(".version") == std::string_view::npos) text = {};
  const device::Guarded<Modules> modules;
  Module& module = modules->loaded.emplace_back(Module{device::current(), std::string(text)});
  *handle = reinterpret_cast<CUmodule>(&module);
  return CUDA_SUCCESS;
}

CUresult find(CUfunction* handle, CUmodule module_handle, const char* name) {
  if (handle == nullptr || name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (module_handle == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const device::Guarded<Modules> modules;
  Module& module = *reinterpret_cast<Module*>(module_handle);
  if (!module.ptx.empty() && module.ptx.find(name) == std::string::npos)
    return CUDA_ERROR_NOT_FOUND;
  *handle = reinterpret_cast<CUfunction>(&module.kernels.emplace_back(Kernel{name, module.device}));
  return CUDA_SUCCESS;
}

CUresult launch(CUfunction handle, bool is_grid_valid, cudaStream_t stream_handle,
                void** arguments) {
  if (handle == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const Kernel& kernel = *reinterpret_cast<const Kernel*>(handle);
  const kernels::Twin* twin = kernels::find_twin(kernel.name);
  if (twin == nullptr) {
    device::explain_refusal(("the CUDA kernel " + kernel.name).c_str());
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!is_grid_valid || arguments == nullptr) return CUDA_ERROR_INVALID_VALUE;
  // The driver numbers its errors as the runtime does.
  return static_cast<CUresult>(run_cuda_entry([&](Locked& context) {
    const std::shared_ptr<Stream> stream = context->stream(stream_handle, device::current());
    require(stream->device == kernel.device, cudaErrorInvalidResourceHandle);
    launch_kernel(context, *stream, twin,
                  Task{.run = twin->bind(arguments, device::host_view), .runs_apart = twin->waits});
  }));
}

}  // namespace

RANKTAPE_DEVICE_API CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return load(module, image);
}

RANKTAPE_DEVICE_API CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule module,
                                                 const char* name) {
  return find(kernel, module, name);
}

RANKTAPE_DEVICE_API CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y,
                                            unsigned grid_z, unsigned block_x, unsigned block_y,
                                            unsigned block_z, unsigned /*shared_bytes*/,
                                            CUstream stream, void** arguments, void** /*extra*/) {
  constexpr std::uint64_t kThreadsMax = 1024;
  const std::uint64_t threads = std::uint64_t{block_x} * block_y * block_z;
  const bool is_valid =
      grid_x > 0 && grid_y > 0 && grid_z > 0 && threads > 0 && threads <= kThreadsMax;
  return launch(kernel, is_valid, stream, arguments);
}

}  // namespace ranktape::ordering
