#include "runtime/record/provider.hpp"

#include <dlfcn.h>

#include <span>

#include "runtime/record/modules.hpp"

namespace ranktape::hooks {
namespace {

struct ApiNames {
  const char* landmark;  // a function that every release has, and that is not hooked
  const char* file_prefix;
  const char* soname;
  const char* version;
};

constexpr std::array<ApiNames, 4> kApis{{
    {"ncclGetVersion", "libnccl", "libnccl.so.2", nullptr},
    {"cudaRuntimeGetVersion", "libcudart", nullptr, nullptr},
    {"cudaRuntimeGetVersion", "libcudart", "libcudart.so.12", "libcudart.so.12"},
    {"cudaRuntimeGetVersion", "libcudart", "libcudart.so.13", "libcudart.so.13"},
}};

const ApiNames& names_of(Api api) { return kApis[static_cast<std::size_t>(api)]; }

// The first stands for "not loaded". The others are claimed in order.
constinit std::array<Provider, kMaxProviders> providers;

// A library in the global scope serves every caller.
constinit std::array<std::atomic<const Provider*>, kApis.size()> global_providers{};

struct CallSite {
  const void* caller = nullptr;
  Api api = Api::nccl;
  const Provider* provider = nullptr;
};
constinit thread_local std::array<CallSite, 61> recent_call_sites;

bool lies_in_library(const void* address, const ApiNames& names) {
  const auto module = module_at(address);
  return module && module->is_named(names.file_prefix);
}

// The virtual GPUs' unversioned definition serves every version; a real runtime's only its own.
void* landmark_in(void* scope, const ApiNames& names) {
  void* address = dlsym(scope, names.landmark);
  if (address == nullptr || names.version == nullptr || !lies_in_library(address, names)) {
    return address;
  }
  return dlvsym(scope, names.landmark, names.version);
}

void* open_loaded(const char* path) {
  return dlopen(*path == '\0' ? nullptr : path, RTLD_LAZY | RTLD_NOLOAD);
}

// Searches a loaded object and what it depends on.
void* landmark_below(const char* path, const ApiNames& names) {
  void* handle = open_loaded(path);
  if (handle == nullptr) return nullptr;
  void* address = landmark_in(handle, names);
  dlclose(handle);
  return address;
}

// I2: RTLD_NEXT does not see what was loaded RTLD_LOCAL.
void* local_landmark(const ApiNames& names, const void* caller) {
  if (const auto module = module_at(caller)) {
    if (void* address = landmark_below(module->path, names)) return address;
  }
  if (names.soname != nullptr) {
    if (void* address = landmark_below(names.soname, names)) return address;
  }
  // Wheels bundle copies under names such as libnccl-1a2b3c4d.so.2.
  for (int skipped = 0;; ++skipped) {
    const auto module = find_module([&names, to_skip = skipped](const Module& each) mutable {
      return each.is_named(names.file_prefix) && to_skip-- == 0;
    });
    if (!module) return nullptr;
    if (void* address = landmark_below(module->path, names)) return address;
  }
}

}  // namespace

const Provider& Provider::serving(Api api, const void* caller) noexcept {
  const Provider* global = global_providers[static_cast<std::size_t>(api)].load();
  return global != nullptr ? *global : search(api, caller);
}

const Provider& Provider::search(Api api, const void* caller) noexcept {
  CallSite& site =
      recent_call_sites[reinterpret_cast<std::uintptr_t>(caller) % recent_call_sites.size()];
  if (site.provider != nullptr && site.caller == caller && site.api == api) return *site.provider;

  const Provider* provider = adopt(api, landmark_in(RTLD_NEXT, names_of(api)));
  if (provider != nullptr) {
    global_providers[static_cast<std::size_t>(api)].store(provider);
  } else {
    provider = adopt(api, local_landmark(names_of(api), caller));
    site = {caller, api, provider};
  }
  dlerror();  // or the job would find our failed look-ups there
  return provider != nullptr ? *provider : providers[0];
}

const Provider& Provider::runtime_of(const void* caller) noexcept {
  // Of two runtimes in the global scope, the driver may be too old for the one that comes first.
  if (const auto module = module_at(caller)) {
    for (const Api api : {Api::cuda_13, Api::cuda_12}) {
      if (landmark_below(module->path, names_of(api)) != nullptr) return serving(api, caller);
    }
    dlerror();
  }
  return serving(Api::cuda_unversioned, caller);
}

const Provider* Provider::adopt(Api api, void* landmark) noexcept {
  const auto module = module_at(landmark);
  void* handle = module ? open_loaded(module->path) : nullptr;
  if (handle == nullptr) return nullptr;
  for (Provider& provider : std::span(providers).subspan(1)) {
    void* owner = nullptr;
    if (!provider.landmark_.compare_exchange_strong(owner, landmark) && owner != landmark) continue;
    // Threads that race here store the same values.
    provider.index_ = static_cast<std::size_t>(&provider - providers.data());
    provider.is_nccl_ = api == Api::nccl;
    provider.handle_ = handle;
    if (api == Api::nccl && module->is_named(names_of(api).file_prefix)) {
      provider.nccl_begin_ = module->begin;
      provider.nccl_end_ = module->end;
    }
    return &provider;
  }
  return nullptr;
}

bool Provider::is_inside_nccl(const void* address) noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  for (const Provider& provider : std::span(providers).subspan(1)) {
    if (provider.landmark_.load() == nullptr) break;
    if (at < provider.nccl_end_.load() && at >= provider.nccl_begin_.load()) return true;
  }
  return false;
}

void* Provider::look_up(Symbol& symbol) const noexcept {
  // Whatever was preloaded after the recorder comes before the library itself.
  void* address = dlsym(RTLD_NEXT, symbol.name);
  const ApiNames& names = names_of(is_nccl() ? Api::nccl : Api::cuda_unversioned);
  if (address == nullptr || lies_in_library(address, names)) {
    address = is_loaded() ? dlsym(handle_.load(), symbol.name) : nullptr;
  }
  dlerror();
  symbol.addresses[index()].store(address);
  return address;
}

}  // namespace ranktape::hooks
