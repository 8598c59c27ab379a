// What PyTorch's Flight Recorder would have kept of a generated job on NCCL.
#pragma once

#include <cstddef>
#include <filesystem>

#include "traces/trace.hpp"

namespace ranktape::jobs {

// As JSON, with the last `ring_size` entries, or the unfinished ones among them. Of a job that
// hung, only the ranks that were still alive leave one. Throws if it cannot write.
void write_dumps(const Trace& trace, const std::filesystem::path& folder,
                 std::size_t ring_size = 2000, bool is_only_active = false);

}  // namespace ranktape::jobs
