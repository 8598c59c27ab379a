// Names the place in native code that made a call.
#pragma once

#include "traces/definitions.hpp"

namespace ranktape::hooks {

// A stack of one frame: file and line where there is debug information, or else module and symbol.
// None inside a span, which has the better stack.
Ref<Stack> native_caller(const void* return_address);

}  // namespace ranktape::hooks
