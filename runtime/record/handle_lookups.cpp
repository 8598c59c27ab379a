// I3: a look-up through a library's own handle, as ctypes makes, would pass the preloaded libraries
// by. So the recorder stands in for dlsym, and answers with what a linked caller would reach.
#include <dlfcn.h>

#include <string>
#include <string_view>

#include "runtime/record/hook.hpp"
#include "runtime/record/modules.hpp"

namespace ranktape::hooks {
namespace {

using Lookup = void*(void*, const char*);

// The sanitizers look symbols up before they are ready to check anything.
#if __has_cpp_attribute(clang::disable_sanitizer_instrumentation)  // TSan also logs each entry
#define RANKTAPE_UNCHECKED \
  [[clang::disable_sanitizer_instrumentation, clang::no_sanitize("address", "undefined")]]
#else
#define RANKTAPE_UNCHECKED [[gnu::no_sanitize("address", "thread", "undefined")]]
#endif

constinit Lookup* known_dlsym = nullptr;

RANKTAPE_UNCHECKED Lookup* next_dlsym() {
  Lookup* found = __atomic_load_n(&known_dlsym, __ATOMIC_RELAXED);
  if (found != nullptr) return found;
  found = reinterpret_cast<Lookup*>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  __atomic_store_n(&known_dlsym, found, __ATOMIC_RELAXED);
  return found;
}

// The module's own definition, and not that of a library which it needs.
void* definition_in(const Module& module, const char* name) {
  void* const handle =
      dlopen(*module.path == '\0' ? nullptr : module.path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const address = next_dlsym()(handle, name);
  dlclose(handle);
  return module.holds(address) ? address : nullptr;
}

void* virtual_definition(const char* name) {
  const auto library = module_at(next_dlsym()(RTLD_DEFAULT, "ranktape_virtual_gpus"));
  return library ? definition_in(*library, name) : nullptr;
}

// A hook forwards to one copy of a library, and the job's handles are good in one copy only.
bool is_served_copy(const Module& library, bool is_nccl, const void* caller) {
  static constinit Symbol nccl_landmark{"ncclGetVersion"};
  static constinit Symbol cuda_landmark{"cudaRuntimeGetVersion"};
  const Provider& served = Provider::serving(is_nccl ? Api::nccl : Api::cuda_unversioned, caller);
  return library.holds(served.find<void>(is_nccl ? nccl_landmark : cuda_landmark));
}

void* stand_in_for(void* address, const char* name, const void* caller) {
  const auto library = module_at(address);
  const auto recorder = module_at(&known_dlsym);
  const auto asker = module_at(caller);
  const bool is_nccl = library && library->is_named("libnccl");
  if (!recorder || (!is_nccl && !(library && library->is_named("libcudart")))) return address;
  // Whoever defines the name too is an interposer in search of the real function.
  if (asker && (asker->begin == recorder->begin || definition_in(*asker, name) != nullptr)) {
    return address;
  }

  void* const hook = definition_in(*recorder, name);
  if (void* const simulated = virtual_definition(name)) return hook != nullptr ? hook : simulated;
  if (hook == nullptr || !recorder::is_active()) return address;
  if (is_served_copy(*library, is_nccl, caller)) return hook;
  if (std::string_view(name).starts_with("ncclCommInit")) {
    write_unmodelled("calls through a handle of " + std::string(library->path) +
                     ", a second copy of NCCL (load only one)");
  }
  return address;
}

void* look_up_and_redirect(void* handle, const char* name) {
  void* address = next_dlsym()(handle, name);
  if (address == nullptr) return nullptr;
  const void* const caller = __builtin_return_address(0);
  guarded([&] { address = stand_in_for(address, name, caller); });
  dlerror();  // the job's look-up succeeded, whatever became of ours
  return address;
}

RANKTAPE_UNCHECKED bool starts_with(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text == *prefix) ++text, ++prefix;
  return *prefix == '\0';
}

}  // namespace

extern "C" RANKTAPE_UNCHECKED [[gnu::used]] Lookup* ranktape_choose_dlsym(void* handle,
                                                                          const char* name) {
  const bool is_ours =
      handle != RTLD_DEFAULT && handle != RTLD_NEXT && name != nullptr &&
      (starts_with(name, "nccl") || starts_with(name, "pnccl") || starts_with(name, "cuda"));
  return is_ours ? look_up_and_redirect : next_dlsym();
}

}  // namespace ranktape::hooks

// RTLD_NEXT and RTLD_DEFAULT depend on the return address, so this must jump and not call, which
// C++ cannot promise.
#ifdef __x86_64__
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  push %rdi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  call ranktape_choose_dlsym
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rdi
  .cfi_adjust_cfa_offset -8
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#endif
