// What a Flight Recorder entry's name and sizes say of its call, counted as NCCL counts (M8).
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "traces/catalog.hpp"

namespace ranktape::imports {

// "nccl:send 0->3"
struct ProfilingName {
  std::string_view backend;
  std::string_view operation;
  std::int32_t peer = kNoPeer;  // within the group
};

ProfilingName parse_profiling_name(std::string_view text);

// For any of PyTorch's spellings: "_all_gather_base", "ALLGATHER_coalesced".
Function function_named(std::string_view operation);

// For "Float", "BFloat16" and the like.
DataType type_named(std::string_view name);

// What ranks may rightly differ in is left unknown.
Operation describe_call(const ProfilingName& name, const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& outputs, Catalog& catalog);

}  // namespace ranktape::imports
