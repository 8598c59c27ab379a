// Takes the stack of a Python thread that may be running meanwhile.
#pragma once

#include <vector>

#include "runtime/launch/sight/place.hpp"
#include "runtime/launch/sight/python_layout.hpp"

namespace ranktape {

struct PythonStack {
  std::vector<Place> places;  // innermost first
  bool has_one_thread = false;
};

// The stack of the thread with this pthread_t if it has frames, else the main thread's. Of a busy
// thread it gives the outer frames that hold still. Throws Unreadable.
PythonStack read_python_stack(const RemoteProcess& process, const PythonLayout& layout,
                              Address preferred_thread);

}  // namespace ranktape
