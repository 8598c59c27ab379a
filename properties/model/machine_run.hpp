// Runs a recorded scenario on the machine.
#pragma once

#include <cstdint>
#include <set>

#include "properties/model/recording.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

enum class Feeding : std::uint8_t {
  all_first,    // every event is submitted before the first step, as by a replay
  interleaved,  // events arrive between steps, as from the tapes of a running job
  live,         // a host's next call comes when its last has returned, as on virtual GPUs
};

struct MachineRun {
  Fate fate;
  Answers answers;
  // The machine can name a mismatch, a deadlock, an absence, or a query that could not succeed.
  bool has_explanation = false;
};

// `seed` decides the order of submissions, and in which steps are taken and finished.
MachineRun run_on_machine(const Recording& recording, Feeding feeding, std::uint64_t seed);

// The fates of the runs that PathScheduler tells apart.
std::set<Fate> machine_fates(const Recording& recording);

// Aborts and receives from any source act when they are submitted.
bool must_be_live(const Scenario& scenario);

// A call that can finish early may do so before the machine hears of a partner that disagrees.
// What a mismatch does is undefined (M3), so such scenarios need Feeding::all_first.
bool depends_on_arrival(const Scenario& scenario, const Pairing& pairing);

}  // namespace ranktape::model
