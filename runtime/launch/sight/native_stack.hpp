// Unwinds the copy of a native thread, and names its frames from the program's files.
#pragma once

#include <vector>

#include "runtime/launch/sight/native_thread.hpp"
#include "traces/definitions.hpp"

namespace ranktape {

// Innermost first, and without source text. It ends early where the callers are not certain.
// This waits as long as the files' file system does. Throws Unreadable.
std::vector<Frame> unwind(const RemoteProcess& process, const NativeThread& thread);

}  // namespace ranktape
