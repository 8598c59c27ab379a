// Optimizer steps, counted as findings count them.
#pragma once

#include <cstdint>
#include <map>

#include "check/history.hpp"

namespace ranktape {

// Optimizers that take turns on one model each count their own steps. One that replaces another
// counts on from it.
class StepCounter {
 public:
  explicit StepCounter(const History& history);

  // From 1. It must be given each OptimizerStep, in the tape's order.
  std::uint64_t number(EventIndex step);
  // Where the tape holds `on_tape` of the model's steps before `index`. A model that no optimizer
  // updates takes one with each backward pass.
  std::uint64_t taken_before(EventIndex index, std::uint32_t model, std::uint64_t on_tape) const;

 private:
  const History& history_;
  std::map<std::uint32_t, std::uint64_t> turns_;  // by model, the optimizers that work at once
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint64_t> counts_;
};

}  // namespace ranktape
