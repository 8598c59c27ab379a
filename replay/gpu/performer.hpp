// One process of a replay.
#pragma once

#include <cstdint>

#include "replay/gpu/board.hpp"
#include "replay/gpu/devices.hpp"

namespace ranktape::gpu {

// Carries out the script, with a thread for each recorded one, and ends the process: with status 0
// once it is dismissed, or else with the cause on the board.
[[noreturn]] void perform(const Script& script, const GpuMap& gpus, const Board& board,
                          std::uint64_t seed);

}  // namespace ranktape::gpu
