#include "runtime/record/modules.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

namespace ranktape::hooks {
namespace {

// Not memmem: a job built with AddressSanitizer checks that, and would abort at the padding between
// its constants.
__attribute__((no_sanitize("address"))) bool contains(const char* bytes, std::size_t size,
                                                      const char* text, std::size_t length) {
  for (std::size_t start = 0; start + length <= size; ++start) {
    std::size_t same = 0;
    while (same < length && bytes[start + same] == text[same]) ++same;
    if (same == length) return true;
  }
  return false;
}

// Stripping takes the runtime's symbols, but not its texts.
int has_runtime_text(dl_phdr_info* info, std::size_t /*size*/, void* found) {
  constexpr std::string_view kText = "CUDA driver version is insufficient for CUDA runtime version";
  for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
    const auto* start = reinterpret_cast<const char*>(info->dlpi_addr + segment.p_vaddr);
    if (contains(start, segment.p_filesz, kText.data(), kText.size())) {
      *static_cast<bool*>(found) = true;
      break;
    }
  }
  return 1;  // the executable comes first
}

}  // namespace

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

bool is_beside_static_runtime(const void* address) noexcept {
  const auto module = module_at(address);
  if (!module || *module->path != '\0') return false;
  static constinit std::atomic<int> known{-1};
  if (known < 0) {
    bool found = false;
    dl_iterate_phdr(has_runtime_text, &found);
    known = found ? 1 : 0;
  }
  return known == 1;
}

}  // namespace ranktape::hooks
