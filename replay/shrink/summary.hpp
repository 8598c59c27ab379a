// What `ranktape shrink` prints.
#pragma once

#include <string>

#include "check/render.hpp"
#include "replay/shrink/shrink.hpp"

namespace ranktape {

// `style.trace` is the folder of the smaller trace.
std::string summarize(const Shrunk& shrunk, const TextStyle& style);
std::string summarize_as_json(const Shrunk& shrunk);

}  // namespace ranktape
