// The machine's virtual GPUs, whatever a process may see of them. The runtime, the driver and NVML
// all answer from here, so they agree.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

#include "traces/environment.hpp"

namespace ranktape::device {

inline constexpr int kGpusMax = 1024;
inline constexpr const char* kName = "ranktape virtual GPU";
inline constexpr std::size_t kMemoryBytes = std::size_t{40} << 30;
inline constexpr int kComputeMajor = 8;
inline constexpr int kGpusPerPciDomain = 128;

// Zero unless the launcher gave a count within range.
inline int installed_count() {
  const char* text = std::getenv(environment::kGpus);
  if (text == nullptr) return 0;
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  return *end == '\0' && count > 0 && count <= kGpusMax ? static_cast<int>(count) : 0;
}

inline int pci_domain(int physical) { return physical / kGpusPerPciDomain; }
inline int pci_bus(int physical) { return physical % kGpusPerPciDomain + 1; }

// The index comes first, since users abbreviate a UUID to its first digits.
inline std::array<unsigned char, 16> uuid(int physical) {
  const auto high = static_cast<unsigned char>(physical >> 8);
  const auto low = static_cast<unsigned char>(physical);
  return {high, low, 'r', 'a', 'n', 'k', 't', 'a', 'p', 'e', '-', 'g', 'p', 'u', high, low};
}

// As nvidia-smi prints it and CUDA_VISIBLE_DEVICES takes it.
inline std::array<char, 41> uuid_text(int physical) {
  const auto id = uuid(physical);
  std::array<char, 41> text{};
  std::snprintf(text.data(), text.size(),
                "GPU-%02x%02x%02x%02x-%02x%02x-%02x%02x-%02x%02x-%02x%02x%02x%02x%02x%02x", id[0],
                id[1], id[2], id[3], id[4], id[5], id[6], id[7], id[8], id[9], id[10], id[11],
                id[12], id[13], id[14], id[15]);
  return text;
}

// The GPU at "[domain:]bus:device[.function]", or -1.
inline int physical_at(const char* pci_id) {
  char* end = nullptr;
  const long first = std::strtol(pci_id, &end, 16);
  if (*end != ':') return -1;
  const long second = std::strtol(end + 1, &end, 16);
  const bool has_domain = *end == ':';
  const long domain = has_domain ? first : 0;
  const long bus = has_domain ? second : first;
  for (int physical = 0, count = installed_count(); physical < count; ++physical) {
    if (pci_domain(physical) == domain && pci_bus(physical) == bus) return physical;
  }
  return -1;
}

}  // namespace ranktape::device
