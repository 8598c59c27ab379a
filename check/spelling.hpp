// What someone who mistyped a name may have meant.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ranktape {

// The names that contain the word or that it contains, or else the nearest in spelling, if any is.
std::vector<std::string> names_like(std::string_view typed, const std::vector<std::string>& names);

}  // namespace ranktape
