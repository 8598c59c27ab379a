#pragma once

#include <string_view>
#include <vector>

namespace ranktape::device {

// The physical GPUs that a value of CUDA_VISIBLE_DEVICES selects, by index or by a unique prefix of
// a UUID. As in CUDA, the list ends at the first entry that names no GPU, and a GPU named twice
// hides them all.
std::vector<int> parse_visible_devices(std::string_view list, int physical_count);

}  // namespace ranktape::device
