// Everything that decides one run of a trace on the machine, and its short written form.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/rules.hpp"

namespace ranktape {

// How the next step is picked. The value is its letter in a schedule string.
enum class Strategy : char {
  uniform = 'u',
  priorities = 'p',  // PCT. `choices`: how many change points, and the steps that they fall among
  stragglers = 's',  // some ranks or streams run only when nothing else can
  path = 'x',        // `choices`: which kernel gets the slot, each time that several could
  hold = 'h',        // `choices`: a process, and the event whose work ends as late as it can
};

struct Schedule {
  std::uint64_t seed = 0;
  Rules rules;
  Strategy strategy = Strategy::uniform;
  std::vector<std::uint64_t> choices;

  bool operator==(const Schedule&) const = default;
};

// As docs/trace-format.md specifies.
std::string to_string(const Schedule& schedule);
std::optional<Schedule> parse_schedule(std::string_view text);

// What a seed makes of the behaviours that NCCL leaves open. Slots go in order. Seed 0 is a GPU on
// a good day: small sends are buffered, and kernels run side by side.
Rules rules_of_seed(std::uint64_t seed);

}  // namespace ranktape
