// The pages of docs/codes, which the build puts into the binary, for `ranktape explain`.
#pragma once

#include <string>
#include <string_view>

namespace ranktape {

// A line for each code.
std::string list_codes();

// Throws std::invalid_argument, with a suggestion, if there is no such code.
std::string explain_code(std::string_view code, bool has_colour);

}  // namespace ranktape
