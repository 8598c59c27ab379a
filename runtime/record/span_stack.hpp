// For a captured call, which is written long after its span has ended (C7).
#pragma once

#include "traces/definitions.hpp"

namespace ranktape::hooks {

inline constinit thread_local Ref<Stack> latest_span_stack;

}  // namespace ranktape::hooks
