#include "views/steps.hpp"

#include <algorithm>

namespace ranktape {

StepCounter::StepCounter(const History& history) : history_(history) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::pair<EventIndex, EventIndex>> lives;
  for (const EventIndex index : history.training) {
    if (const auto* step = history.at(index).as<OptimizerStep>()) {
      lives.try_emplace({step->model, step->optimizer}, index, index).first->second.second = index;
    }
  }
  std::map<std::uint32_t, std::map<EventIndex, int>> changes;
  for (const auto& [key, life] : lives) {
    ++changes[key.first][life.first];
    --changes[key.first][life.second + 1];
  }
  for (const auto& [model, by_index] : changes) {
    std::uint64_t at_work = 0;
    for (const auto& [index, change] : by_index) {
      turns_[model] = std::max(turns_[model], at_work += change);
    }
  }
}

std::uint64_t StepCounter::number(EventIndex step) {
  const OptimizerStep& event = *history_.at(step).as<OptimizerStep>();
  const std::uint32_t counter = turns_.at(event.model) > 1 ? event.optimizer : 0;
  return ++counts_[{event.model, counter}] + taken_before(step, event.model, 0);
}

std::uint64_t StepCounter::taken_before(EventIndex index, std::uint32_t model,
                                        std::uint64_t on_tape) const {
  const auto turns = turns_.find(model);
  if (turns == turns_.end()) {
    return on_tape + history_.omitted_before(index, Counted::backward_passes);
  }
  return (on_tape + history_.omitted_before(index, Counted::optimizer_steps, model)) /
         turns->second;
}

}  // namespace ranktape
