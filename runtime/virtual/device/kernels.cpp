// Kernels cannot run here. Their names are kept, so that a launch fails with one.
#include <cxxabi.h>

#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/guarded.hpp"

namespace ranktape::device {
namespace {

struct Kernel {
  const void* stub;
  const char* name;
};

// Importing PyTorch registers tens of thousands of kernels, and few are ever looked up.
using Module = std::vector<Kernel>;

struct Modules {
  std::list<Module> loaded;

  std::string name_of(const void* stub) const {
    for (const Module& module : loaded) {
      for (const Kernel& kernel : module) {
        if (kernel.stub == stub) return kernel.name;
      }
    }
    return "(unregistered)";
  }
};

// `<<<...>>>` pushes this, and the kernel's host stub pops it.
struct LaunchConfiguration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
thread_local LaunchConfiguration pushed;

cudaError_t refuse_kernel(const void* stub) {
  std::string name = Guarded<Modules>()->name_of(stub);
  if (char* readable = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)) {
    name = readable;
    std::free(readable);
  }
  return refuse(("the CUDA kernel " + name).c_str());
}

}  // namespace

RANKTAPE_DEVICE_API Module* __cudaRegisterFatBinary(void* /*binary*/) {
  return &Guarded<Modules>()->loaded.emplace_back();
}

RANKTAPE_DEVICE_API void __cudaUnregisterFatBinary(Module* module) {
  Guarded<Modules>()->loaded.remove_if([module](const Module& each) { return &each == module; });
}

RANKTAPE_DEVICE_API void __cudaRegisterFunction(Module* module, const void* stub,
                                                char* /*device_function*/, const char* name) {
  const Guarded<Modules> modules;
  module->push_back({stub, name});
}

// The real runtime must not see these, since the module is not its own.
RANKTAPE_DEVICE_API void __cudaRegisterFatBinaryEnd() {}
RANKTAPE_DEVICE_API void __cudaRegisterVar() {}
RANKTAPE_DEVICE_API void __cudaRegisterHostVar() {}
RANKTAPE_DEVICE_API void __cudaRegisterManagedVar() {}
RANKTAPE_DEVICE_API char __cudaInitModule() { return 0; }

RANKTAPE_DEVICE_API unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block,
                                                         std::size_t shared_bytes,
                                                         cudaStream_t stream) {
  pushed = {grid, block, shared_bytes, stream};
  return 0;
}

RANKTAPE_DEVICE_API cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block,
                                                           std::size_t* shared_bytes,
                                                           cudaStream_t* stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

// I6. A kernel's handle is its host stub.
RANKTAPE_DEVICE_API cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

RANKTAPE_DEVICE_API cudaError_t __cudaLaunchKernel(const void* kernel) {
  return refuse_kernel(kernel);
}

RANKTAPE_DEVICE_API cudaError_t __cudaLaunchKernel_ptsz(const void* kernel) {
  return refuse_kernel(kernel);
}

#define REFUSE_KERNEL(name, ...) \
  RANKTAPE_DEVICE_API cudaError_t name(__VA_ARGS__) { return refuse_kernel(stub); }

REFUSE_KERNEL(cudaLaunchKernel, const void* stub, dim3, dim3, void**, std::size_t, cudaStream_t)
REFUSE_KERNEL(cudaLaunchKernel_ptsz, const void* stub)
REFUSE_KERNEL(cudaLaunchKernelExC, const cudaLaunchConfig_t*, const void* stub, void**)
REFUSE_KERNEL(cudaLaunchKernelExC_ptsz, const cudaLaunchConfig_t*, const void* stub)
REFUSE_KERNEL(cudaLaunchCooperativeKernel, const void* stub, dim3, dim3, void**, std::size_t,
              cudaStream_t)
REFUSE_KERNEL(cudaLaunchCooperativeKernel_ptsz, const void* stub)

// Libraries such as CUB ask about a kernel before they launch it.
REFUSE_KERNEL(cudaFuncGetAttributes, cudaFuncAttributes*, const void* stub)
REFUSE_KERNEL(cudaFuncSetAttribute, const void* stub, cudaFuncAttribute, int)
REFUSE_KERNEL(cudaKernelSetAttributeForDevice, cudaKernel_t stub, cudaFuncAttribute, int, int)
REFUSE_KERNEL(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int*, const void* stub, int,
              std::size_t)
REFUSE_KERNEL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int*, const void* stub, int,
              std::size_t, unsigned)

}  // namespace ranktape::device
