// Runs a trace again on the machine: under one schedule, or under many in search of a failure.
#pragma once

#include <cstdint>
#include <optional>

#include "check/check.hpp"

namespace ranktape {

struct Exploration {
  std::uint64_t seed = 0;   // the first
  std::uint64_t count = 1;  // of schedules, at most
  // `Strategy::path` is exhaustive. With none, a small trace is first searched exhaustively.
  std::optional<Strategy> strategy;
  bool is_strict = false;  // as for `check`; it also lets kernels overtake each other
  // Several processes divide the seeds between them, and this one is `task`.
  std::uint32_t task = 0;
  std::uint32_t tasks = 1;
  unsigned threads = 0;  // 0: one for each core. The report does not depend on it
};

// Stops at the first error. The report's digest covers every run's order and resulting values.
Report explore_on_machine(const Trace& trace, const Exploration& exploration);

// False if the schedule holds back an event that is no work of this trace.
bool fits_trace(const Schedule& schedule, const Trace& trace);

// Reports what goes wrong in this run, and nothing that another schedule would bring.
Report replay_on_machine(const Trace& trace, const Schedule& schedule, bool is_strict = false);

}  // namespace ranktape
