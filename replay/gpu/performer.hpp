// One process of a replay.
#pragma once

#include <cstddef>

#include "replay/gpu/board.hpp"
#include "replay/gpu/plan.hpp"
#include "replay/gpu/seating.hpp"

namespace ranktape::gpu {

// Carries out a script, with a thread for each recorded one, and ends the process: with status 0
// once it is dismissed, or else with the cause on the board.
[[noreturn]] void perform(const Trial& trial, const Seating& seating, std::size_t process,
                          const Board& board);

}  // namespace ranktape::gpu
