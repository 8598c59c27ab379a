// The code that a reproducer holds beside its ranks' calls.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace ranktape::reproducer {

enum class Helper : std::uint8_t {
  device_memory,
  pinned_memory,
  pageable_memory,
  stream,
  event,
  non_blocking,
  scaled_sum,
  thread,
};

// The includes, the checks, the exchange of unique ids, and these helpers.
std::string write_preamble(const std::set<Helper>& helpers);

// Lines of `//`. Whatever the text holds, it ends with the comment.
std::string comment(std::string_view text, std::string_view indent = "");

}  // namespace ranktape::reproducer
