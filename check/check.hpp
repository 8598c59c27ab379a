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
  // Its rules are the machine's. A finding that the run escaped cites it.
  Schedule schedule;
  bool is_strict = false;  // also flag what works but is not promised
  Scheduler* scheduler = nullptr;
  // For a job that is running: a call that has had no answer for this long is a hang.
  struct HangLimit {
    std::uint64_t now_us = 0;
    std::uint64_t patience_us = 0;
  };
  std::optional<HangLimit> hang_limit;

  static CheckOptions strict() {
    return {.schedule = {.rules = strict_rules()}, .is_strict = true};
  }
};

Report check_trace(const Trace& trace, const CheckOptions& options = {});

}  // namespace ranktape
