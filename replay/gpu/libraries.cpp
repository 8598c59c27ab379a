#include "replay/gpu/libraries.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/auxv.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <sstream>
#include <vector>

#include "replay/gpu/unavailable.hpp"

namespace ranktape::gpu {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOverride = "RANKTAPE_GPU_LIBRARIES";
constexpr const char* kWayOn = "--on sim replays without a GPU";

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The environment that holds the command as it was named, or the file behind that link, and then
// the active ones.
std::vector<fs::path> python_prefixes() {
  std::error_code error;
  const auto* named = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  std::vector<fs::path> prefixes;
  for (const fs::path& command : {fs::absolute(named != nullptr ? named : "", error),
                                  fs::read_symlink("/proc/self/exe", error)}) {
    prefixes.push_back(command.lexically_normal().parent_path().parent_path());
  }
  prefixes.emplace_back(setting("VIRTUAL_ENV"));
  prefixes.emplace_back(setting("CONDA_PREFIX"));
  std::erase(prefixes, fs::path());
  return prefixes;
}

// An empty path stands for the loader's own search.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders;
  std::istringstream chosen(setting(kOverride));
  for (std::string folder; std::getline(chosen, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  if (!folders.empty()) return folders;

  folders.emplace_back();
  const auto add_wheels = [&](const fs::path& packages) {
    for (const char* wheel : {"cu13", "cuda_runtime", "nccl"}) {
      folders.push_back(packages / "nvidia" / wheel / "lib");
    }
  };
  std::error_code error;
  // Our own wheel has the command in PACKAGES/ranktape/_built/bin.
  const fs::path built = fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  if (built.filename() == "_built") add_wheels(built.parent_path().parent_path());
  for (const fs::path& prefix : python_prefixes()) {
    for (const fs::path& python : fs::directory_iterator(prefix / "lib", error)) {
      if (!python.filename().string().starts_with("python3")) continue;
      for (const char* packages : {"site-packages", "dist-packages"}) add_wheels(python / packages);
    }
  }
  return folders;
}

// Brings a library into the global scope, unless one is there. The recorder exports its hooks even
// with no library behind them, so the `landmark` is a function that it does not hook.
void make_global(const char* what, const char* landmark, std::initializer_list<const char*> files) {
  if (dlsym(RTLD_DEFAULT, landmark) != nullptr) return;
  std::string cause;
  for (const fs::path& folder : library_folders()) {
    for (const char* file : files) {
      if (dlopen((folder / file).c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) return;
      const std::string failure = dlerror();
      std::error_code error;
      if (!folder.empty() && fs::exists(folder / file, error)) cause = " (" + failure + ")";
    }
  }
  throw GpuReplayUnavailable(
      fmt::format("no GPU can be used: cannot load {}{}; name its folder in {}, or note that {}",
                  what, cause, kOverride, kWayOn));
}

// I3: a look-up through the library's handle would bypass the recorder and the virtual GPUs.
template <class Function>
void bind(Function*& function, const char* name, bool is_required) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  if (function == nullptr && is_required) {
    throw GpuReplayUnavailable(fmt::format("the library is too old to have {}; {}", name, kWayOn));
  }
}

}  // namespace

void Libraries::check(cudaError_t error) const {
  if (error == cudaSuccess) return;
  throw std::runtime_error(fmt::format("CUDA says: {}", cudaGetErrorString(error)));
}

void Libraries::check(CUresult result) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  throw std::runtime_error(fmt::format("CUDA's driver says: {}",
                                       text != nullptr ? text : fmt::format("error {}", +result)));
}

void Libraries::check(ncclResult_t result) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string cause = ncclGetLastError(nullptr);
  throw std::runtime_error(fmt::format("NCCL says: {}{}{}", ncclGetErrorString(result),
                                       cause.empty() ? "" : ": ", cause));
}

Libraries load_libraries() {
  Libraries loaded;
#define REQUIRED(name) bind(loaded.name, #name, true);
#define OPTIONAL(name) bind(loaded.name, #name, false);
  make_global("the CUDA runtime", "cudaRuntimeGetVersion", {"libcudart.so.13", "libcudart.so.12"});
  RANKTAPE_CUDA_FUNCTIONS(REQUIRED)
  REQUIRED(cudaMalloc)
  REQUIRED(cudaHostGetDevicePointer)
  const cudaError_t error = loaded.cudaGetDeviceCount(&loaded.gpus);
  if (error != cudaSuccess || loaded.gpus == 0) {
    throw GpuReplayUnavailable(fmt::format(
        "no GPU can be used: CUDA says \"{}\"; {}",
        loaded.cudaGetErrorString(error != cudaSuccess ? error : cudaErrorNoDevice), kWayOn));
  }

  // The runtime has loaded the driver by now, but not into the global scope.
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  RANKTAPE_DRIVER_FUNCTIONS(REQUIRED)

  make_global("NCCL", "ncclGetVersion", {"libnccl.so.2"});
  RANKTAPE_NCCL_FUNCTIONS(REQUIRED)
  RANKTAPE_LATER_NCCL_FUNCTIONS(OPTIONAL)
#undef REQUIRED
#undef OPTIONAL
  loaded.check(loaded.ncclGetVersion(&loaded.nccl_version));
  loaded.is_virtual = dlsym(RTLD_DEFAULT, "ranktape_virtual_has_pending") != nullptr;
  return loaded;
}

int find_nccl_version() {
  int version = 0;
  try {
    make_global("NCCL", "ncclGetVersion", {"libnccl.so.2"});
    decltype(&ncclGetVersion) get_version = nullptr;
    bind(get_version, "ncclGetVersion", true);
    return get_version(&version) == ncclSuccess ? version : 0;
  } catch (const GpuReplayUnavailable&) {
    return 0;
  }
}

std::string nccl_release(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace ranktape::gpu
