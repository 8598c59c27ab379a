// Decodes segments into a trace, whose catalog numbers definitions its own way.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "traces/preface.hpp"
#include "traces/tape_files.hpp"
#include "traces/trace.hpp"

namespace ranktape {

class TraceBuilder {
 public:
  // How far a tape has been read.
  struct Bookmark {
    SegmentChain::Place place;
    std::size_t events_before = 0;  // that segment
    std::size_t events = 0;         // without the one that stands for a last word
    bool knows_process = false;
  };

  explicit TraceBuilder(Trace& trace) : trace_(trace) {}

  // Goes on from the bookmark. Damage shortens the tape, and is stated in its `loss`.
  void read(const TapeFiles& files, Tape& tape, Bookmark& mark);

  // Appends the segment's events from `first` on. Returns whether it tells whose tape this is.
  // Throws DecodeError, after those that are good.
  bool decode(const Columns& columns, std::size_t first, Tape& tape);

  // Ends the tape at its first Gap from that index on.
  static void apply_gap(Tape& tape, std::size_t from);

  // Puts the tape in the trace, or else among what is unreadable.
  void add(Tape tape, const TapeFiles& files, bool knows_process);
  // Throws InputError if nothing was readable.
  void finish();

 private:
  template <class T>
  Ref<T> intern(const Preface& preface, Ref<T> ref);

  Trace& trace_;
  std::unordered_map<std::uint32_t, std::uint32_t> ids_;  // of the segment in hand
  // By a hash of the bytes. A large group stands on each member's tape.
  std::unordered_map<std::uint64_t, std::uint32_t> plain_ids_;
};

}  // namespace ranktape
