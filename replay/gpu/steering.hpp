// Turns a schedule of the machine into gates, which make each GPU's NCCL kernels start in the
// schedule's order, and only after those that had ended by then.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "replay/gpu/script.hpp"
#include "sim/schedule.hpp"
#include "sim/types.hpp"

namespace ranktape::gpu {

// A gate before a Call, which waits for another of its process.
struct GateOrder {
  std::size_t before = 0;
  std::size_t awaited = 0;
  StepState until = StepState::done;
  bool is_on_cycle = false;  // if the deadlock comes about, it never opens

  bool operator==(const GateOrder&) const = default;
};

struct Steering {
  std::vector<std::vector<GateOrder>> gates;  // by process, in the order of their steps
  std::uint64_t orders_dropped = 0;           // since the host might not get to the awaited call

  // How the schedule ends on the machine.
  bool is_stuck = false;
  std::vector<std::vector<StepRef>> cycles;  // of each, the calls that wait for another rank
  bool has_gloo_cycle = false;               // which the replay leaves out
  std::set<OpenWait> unenforced;             // what the cycles need, and no gate brings about
};

Steering steer(const Job& job, const Scripts& scripts, const Schedule& schedule);

}  // namespace ranktape::gpu
