// From a trace to a report.
#pragma once

#include <cstdint>
#include <optional>

#include "check/report.hpp"
#include "sim/playback.hpp"
#include "sim/schedule.hpp"
#include "traces/trace.hpp"

namespace ranktape {

struct CheckOptions {
  // Judges this schedule's run alone. Without one, the machine follows the rules that the job's
  // virtual GPUs did, or else the default ones, and other passes look for what the run escaped.
  std::optional<Schedule> schedule;
  bool is_strict = false;  // also flag what works but is not promised
  // False leaves out those passes, but for what explains a hang.
  bool looks_for_escapes = true;
  // For a job that is running: a call that has had no answer for this long is a hang.
  struct HangLimit {
    std::uint64_t now_us = 0;
    std::uint64_t patience_us = 0;
  };
  std::optional<HangLimit> hang_limit;

  static CheckOptions strict() { return {.is_strict = true}; }
};

Report check_trace(const Trace& trace, const CheckOptions& options = {});

}  // namespace ranktape
