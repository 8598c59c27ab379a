// Runs a scenario on the machine.
#pragma once

#include <cstdint>

#include "properties/model/scenario.hpp"

namespace ranktape::properties {

enum class Feeding : std::uint8_t {
  all_first,    // every event is submitted before the first step, as by a replay
  interleaved,  // events arrive between steps, as from a live job
};

struct MachineRun {
  Fate fate;
  bool has_explanation = false;  // the standstill names a mismatch, a deadlock or an absence
};

// `seed` decides the order of submissions, and in which steps are taken and finished.
MachineRun run_on_machine(const Scenario& scenario, Feeding feeding, std::uint64_t seed);

}  // namespace ranktape::properties
