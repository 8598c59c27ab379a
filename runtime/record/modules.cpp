#include "runtime/record/modules.hpp"

#include <algorithm>
#include <span>

namespace ranktape::hooks {

Module Module::from(const dl_phdr_info& info) noexcept {
  Module module;
  if (info.dlpi_name != nullptr) module.path = info.dlpi_name;
  for (const auto& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    const std::uintptr_t start = info.dlpi_addr + segment.p_vaddr;
    module.begin = std::min(module.begin, start);
    module.end = std::max(module.end, start + segment.p_memsz);
  }
  return module;
}

bool Module::is_named(std::string_view prefix) const noexcept {
  std::string_view name = path;
  name.remove_prefix(name.rfind('/') + 1);
  return name.starts_with(prefix);
}

bool Module::holds(const void* address) const noexcept {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  return begin <= at && at < end;
}

std::optional<Module> module_at(const void* address) noexcept {
  return find_module([address](const Module& module) { return module.holds(address); });
}

}  // namespace ranktape::hooks
