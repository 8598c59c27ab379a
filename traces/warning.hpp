// A full disk troubles every process of a job, and the user should hear of it once.
#pragma once

#include <string_view>

namespace ranktape {

// The ticket is an empty file that the launcher makes. Whoever removes it may warn; that works on a
// full disk too. Without a ticket, or its folder, everybody may.
bool take_ticket(const char* ticket) noexcept;

// Writes "ranktape: TEXT" to standard error, which may itself be full or closed: no signal results.
void warn(std::string_view text) noexcept;

}  // namespace ranktape
