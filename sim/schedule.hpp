// Everything that decides one run of a trace on the machine, and its short written form.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sim/rules.hpp"

namespace ranktape {

struct Schedule {
  std::uint64_t seed = 0;  // picks among the enabled steps, uniformly
  Rules rules;

  bool operator==(const Schedule&) const = default;
};

// "v1-SEED-FLAGS-BUFFER-DEPTH-SLOTS", as docs/trace-format.md specifies.
std::string to_string(const Schedule& schedule);
std::optional<Schedule> parse_schedule(std::string_view text);

}  // namespace ranktape
