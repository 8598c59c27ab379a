// The names of the enumerations in events.hpp. A value of a later release is "unknown".
#pragma once

#include <string_view>

#include "traces/events.hpp"

namespace ranktape {

std::string_view name_of(Result value);
std::string_view name_of(Backend value);
std::string_view name_of(Ending value);
std::string_view name_of(StreamKind value);
std::string_view name_of(Target value);
std::string_view name_of(Memory value);
std::string_view name_of(WorkKind value);
std::string_view name_of(StopReason value);
std::string_view name_of(Subject value);
std::string_view name_of(Activity value);
std::string_view name_of(Counted value);

}  // namespace ranktape
