// Holds calls up: by the seed's delays, or by the schedule's gates.
#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "replay/gpu/board.hpp"
#include "replay/gpu/delays.hpp"
#include "replay/gpu/devices.hpp"
#include "replay/gpu/plan.hpp"

namespace ranktape::gpu {

class Pacer {
 public:
  Pacer(const Trial& trial, std::size_t process, const Devices& devices, const Board& board);

  // Just before the Call at `step`.
  void hold_up(std::size_t step) const;

 private:
  const Script& script_;
  const Devices& devices_;
  const Board& board_;
  Patience patience_;
  std::map<std::size_t, Pause> pauses_;
  std::span<const GateOrder> gates_;
};

}  // namespace ranktape::gpu
