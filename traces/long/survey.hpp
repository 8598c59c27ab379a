// Goes through one tape at a few nanoseconds an event, and sums up each of its steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "traces/long/scales.hpp"
#include "traces/tape_files.hpp"

namespace ranktape {

// What numbers the places at which a tape can be cut, such that ranks have a chance to agree.
struct Ruler {
  enum class Tick : std::uint8_t { optimizer_step, collective_of_all, call };

  Tick tick = Tick::optimizer_step;
  std::uint64_t stride = 1;  // ticks from one cut to the next

  bool operator==(const Ruler&) const = default;
};

// Hashes of a stretch's events, but for the incidental ones.
struct Conduct {
  std::uint64_t exact = 0;
  std::uint64_t form = 0;     // without sizes and addresses
  std::uint64_t discord = 0;  // over all tapes, these add up to 0 if partners agree on their sizes
};

// From one cut of a tape to its next.
struct Piece {
  std::uint64_t cut = 0;
  EventIndex begin = 0;
  // Of the calls before it. Over all tapes, these add up to 0 if every call has its partners.
  std::uint64_t balance = 0;
  Conduct conduct;
  std::uint64_t calls_before = 0;
  std::uint64_t completions_before = 0;
  std::int64_t open_samples = 0;  // whose fingerprints are noted after the cut
};

// A model's parameters, as fingerprinted. Over all tapes, these add up to 0 if the replicas agree.
struct SampleShare {
  std::size_t piece = 0;
  std::uint32_t model = 0;
  std::uint64_t share = 0;
};

struct TapeSurvey {
  std::optional<Process> process;
  std::vector<Piece> pieces;  // at least one
  std::vector<SampleShare> samples;
  std::vector<Attendance::Seat> seats;
  EventIndex events = 0;
  std::uint64_t calls = 0;
  std::uint64_t completions = 0;
  std::int64_t open_samples = 0;
  bool has_too_many_pieces = false;
};

// Stops once there are more than `pieces_max`. Damage ends the survey, and is the reader's to tell.
TapeSurvey survey_tape(const TapeFiles& files, Ruler ruler, std::size_t pieces_max,
                       const Attendance* attendance = nullptr);

}  // namespace ranktape
