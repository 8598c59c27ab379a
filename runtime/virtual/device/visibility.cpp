#include "runtime/virtual/device/visibility.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "runtime/virtual/device/inventory.hpp"

namespace ranktape::device {
namespace {

std::optional<int> find_by_uuid(std::string_view prefix, int physical_count) {
  std::optional<int> found;
  for (int physical = 0; physical < physical_count; ++physical) {
    if (!std::string_view(uuid_text(physical).data()).starts_with(prefix)) continue;
    if (found) return std::nullopt;
    found = physical;
  }
  return found;
}

std::optional<int> find_gpu(std::string_view entry, int physical_count) {
  entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
  if (entry.starts_with("GPU-")) return find_by_uuid(entry, physical_count);
  int index = -1;
  std::from_chars(entry.data(), entry.data() + entry.size(), index);
  if (index < 0 || index >= physical_count) return std::nullopt;
  return index;
}

}  // namespace

std::vector<int> parse_visible_devices(std::string_view list, int physical_count) {
  std::vector<int> visible;
  while (!list.empty()) {
    const std::size_t comma = std::min(list.find(','), list.size());
    const std::optional<int> gpu = find_gpu(list.substr(0, comma), physical_count);
    if (!gpu) break;
    if (std::ranges::find(visible, *gpu) != visible.end()) return {};
    visible.push_back(*gpu);
    list.remove_prefix(std::min(comma + 1, list.size()));
  }
  return visible;
}

}  // namespace ranktape::device
