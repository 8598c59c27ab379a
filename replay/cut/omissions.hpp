// Takes events off tapes, and leaves tapes that a recorder could have written.
#pragma once

#include <cstddef>
#include <variant>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape::cut {

using Tapes = std::vector<Tape>;

template <class... Kinds>
bool is_one_of(const Event& event) {
  return (std::holds_alternative<Kinds>(event.body) || ...);
}

// The tapes of a job that was made from dumps or logs say too little to be cut. Throws InputError.
void require_recorded(const Trace& trace);

// By tape, then by event: whether it is to go.
using Omissions = std::vector<std::vector<bool>>;

Omissions no_omissions(const Tapes& tapes);

// What makes no sense without an omitted event goes with it: a call's return, completion and
// waits, all use of a communicator, stream, model or CUDA event that is never made, an NCCL group
// left empty, and what a launcher saw of a tape that is not there. Event indexes follow.
Tapes without(const Tapes& tapes, const Omissions& omissions);

// Leaves out the streams that nothing uses, and closes the gaps in the numbers of threads,
// communicators, streams and CUDA events.
Tapes tidied(const Tapes& tapes);

}  // namespace ranktape::cut
