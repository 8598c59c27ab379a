// The kernels that can run on the host, by the names that they have on a GPU.
#pragma once

#include <functional>
#include <string_view>

namespace ranktape::kernels {

// Where the host finds what a kernel knows by this pointer.
using HostView = void* (*)(const void*);

struct Twin {
  std::string_view name;
  bool waits = false;  // for time to pass, or for another stream
  // Copies a launch's arguments, and returns what does the work of the whole grid.
  std::function<void()> (*bind)(void* const* arguments, HostView view) = nullptr;
};

// Null if the kernel has none.
const Twin* find_twin(std::string_view name);

}  // namespace ranktape::kernels
