// Which of an operation's tensors its partners must agree on.
#pragma once

#include <vector>

#include "traces/definitions.hpp"

namespace ranktape {

inline const std::vector<Ref<Tensor>>& main_tensors(const Operation& operation) {
  const Function function = operation.signature.function;
  const bool only_receives =
      function == Function::recv || function == Function::scatter || operation.inputs.empty();
  return only_receives && !operation.outputs.empty() ? operation.outputs : operation.inputs;
}

}  // namespace ranktape
