// Whether two paired calls disagree, in all that the framework knows about them.
#pragma once

#include <cstdint>

#include "check/evidence.hpp"

namespace ranktape {

enum class Aspect : std::uint8_t {
  none,
  function,
  type,
  count,
  root,
  reduction,
  shape,
  strides,
  label
};

// For a message, `one` is the send.
Aspect disagreement(const Evidence& evidence, const CallView& one, const CallView& other);

// The tensor that a call carries, if it has just one.
const Tensor* sole_tensor(const Catalog& catalog, const CallView& call);

}  // namespace ranktape
