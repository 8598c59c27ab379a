// The executable and the shared objects that the process has loaded.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace ranktape::hooks {

struct Module {
  const char* path = "";  // the loader's own string; empty for the executable
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;

  static Module from(const dl_phdr_info& info) noexcept;
  bool is_named(std::string_view prefix) const noexcept;
  bool holds(const void* address) const noexcept;
};

// `matches` runs under the loader's lock, and must not call the loader.
template <class Predicate>
std::optional<Module> find_module(Predicate matches) noexcept {
  struct Search {
    Predicate& matches;
    std::optional<Module> found;
  } search{matches, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) {
        auto& state = *static_cast<Search*>(data);
        const Module module = Module::from(*info);
        if (state.matches(module)) state.found = module;
        return state.found ? 1 : 0;
      },
      &search);
  return search.found;
}

std::optional<Module> module_at(const void* address) noexcept;

// I4: whether the address lies in the executable, and a CUDA runtime was linked into that.
bool is_beside_static_runtime(const void* address) noexcept;

}  // namespace ranktape::hooks
