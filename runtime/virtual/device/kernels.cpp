// The kernels that a program registers. Their names are kept, so that a launch can fail with one.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"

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

std::string describe_kernel(const void* stub) {
  std::string name = Guarded<Modules>()->name_of(stub);
  if (char* readable = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)) {
    name = readable;
    std::free(readable);
  }
  return "the CUDA kernel " + name;
}

}  // namespace

cudaError_t refuse_kernel(const void* stub) {
  if (is_python()) return refuse(describe_kernel(stub).c_str());
  return refuse(describe_kernel(stub).c_str(), "give it a host twin with <ranktape/twin.hpp>");
}

// Nothing makes a program ask whether `<<<...>>>` failed, and its values are wrong from here on.
cudaError_t refuse_launch(const void* stub) {
  void* const note = is_python() ? nullptr : dlsym(RTLD_DEFAULT, "ranktape_unmodelled");
  if (const std::string what = describe_kernel(stub) + ", which has no host twin and did not run";
      note != nullptr && is_first_mention(what.c_str())) {
    reinterpret_cast<void (*)(const char*)>(note)(what.c_str());
  }
  return refuse_kernel(stub);
}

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

}  // namespace ranktape::device
