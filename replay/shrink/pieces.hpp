// What shrinking can try to leave out of a job, apart from ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape::shrink {

// Events that go together.
struct Piece {
  enum class Kind : std::uint8_t {
    calls,
    device_work,  // a copy, a kernel, a wait, a CUDA event or the like, on one rank
    annotation,   // the same moment of training on every rank, or a use of the store
    setup,        // a communicator or a group that nothing uses
  };
  struct Place {
    std::size_t tape = 0;
    EventIndex event = 0;
  };

  Kind kind = Kind::calls;
  std::size_t moment = 0;  // the most calls that any of its tapes had made by then
  std::vector<Place> events;
};

// Of a trace with one job, from the earliest to the latest. How its processes began and ended is in
// no piece.
std::vector<Piece> find_pieces(const Trace& trace);

}  // namespace ranktape::shrink
