// A fault that `sim --inject` causes, and how options, the environment and tapes spell it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "traces/trace.hpp"

namespace ranktape {

struct Injection {
  enum class Kind : std::uint8_t { kill, stall, fail };

  Kind kind = Kind::kill;
  std::int32_t rank = 0;
  std::uint64_t call = 1;         // among the rank's NCCL collectives, sends and receives, from 1
  std::optional<double> seconds;  // how long a stall lasts; none: for good

  bool operator==(const Injection&) const = default;
};

// KIND[:rank=R][,call=N][,seconds=S]. The seed picks the kind for "any", a number from a range
// "A-B", and what is left out: a rank below `ranks`, and one of the first ten calls.
// Throws std::invalid_argument with the cause.
Injection choose_injection(std::string_view text, std::uint64_t seed, std::int32_t ranks);

// "stall:rank=1,call=5,seconds=2", which leaves nothing to choose.
std::string to_string(const Injection& injection);
std::optional<Injection> parse_injection(std::string_view text);

// Tapes hold it in a Notice, which earlier releases print as it is. The launcher's tape has the
// plan, and the rank's has the deed, after the Call that it hit.
enum class InjectionStage : std::uint8_t { planned, fired };
Notice notice_of(const Injection& injection, InjectionStage stage);
std::optional<Injection> injection_in(const Notice& notice, InjectionStage stage);

// Whether an injection of this kind hit the Call at `index`.
bool is_hit_by(const Tape& tape, EventIndex index, Injection::Kind kind);

}  // namespace ranktape
