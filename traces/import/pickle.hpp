// Reads the plain data of a Python pickle. Nothing is ever looked up or called.
#pragma once

#include <string_view>

#include "traces/import/tree.hpp"

namespace ranktape::imports {

// Protocols 2 to 5. Tuples become lists, and texts point into `bytes`. A container may hold itself.
// Throws FormatError, also for every opcode that names or calls code.
Value read_pickle(std::string_view bytes, Tree& tree);

}  // namespace ranktape::imports
