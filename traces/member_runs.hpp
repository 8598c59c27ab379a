// A process group's members as arithmetic runs. Each member's tape lists the group, so plain lists
// would make a trace grow with the square of its ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "traces/codec.hpp"

namespace ranktape {

// These take a ProcessGroup's encoded fields, in either form, and throw DecodeError.

// The same fields with runs for members, if that is shorter.
std::optional<std::string> with_member_runs(std::string_view fields);

ProcessGroup decode_group(std::string_view fields);

struct GroupPlace {
  std::int32_t size = 0;
  std::int32_t rank = 0;
};
std::optional<GroupPlace> place_in_group(std::string_view fields, std::int32_t global_rank);

}  // namespace ranktape
