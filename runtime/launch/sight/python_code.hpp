// Reads a CPython code object: its names, and where in the source an instruction stands.
#pragma once

#include <optional>

#include "runtime/launch/sight/place.hpp"
#include "runtime/launch/sight/python_layout.hpp"

namespace ranktape {

// `instruction` is as a frame stores it. Nothing for a frame that Python itself would not show.
// Throws Unreadable.
std::optional<Place> read_place(const RemoteProcess& process, const PythonLayout& layout,
                                Address code, Address instruction);

}  // namespace ranktape
