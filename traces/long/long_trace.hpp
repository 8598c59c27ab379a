// A trace on disk, of which any epochs can be read without the rest.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "traces/long/epochs.hpp"

namespace ranktape {

class TraceBuilder;

using EpochSet = std::vector<bool>;  // by epoch of one attempt

class LongTrace {
 public:
  // Surveys every tape. See find_epochs.
  explicit LongTrace(TraceFiles files, std::uint64_t events_min = 0);
  LongTrace(const LongTrace&) = delete;
  LongTrace& operator=(const LongTrace&) = delete;

  const std::vector<Attempt>& attempts() const { return attempts_.all; }
  std::uint64_t events() const { return attempts_.events; }

  // Every tape, with these epochs of each attempt and always its last. Throws InputError.
  Trace read(const std::vector<EpochSet>& kept);
  // All that can be lined up across the ranks.
  Trace read_all();
  // One attempt's tapes, up to the end of the last of these epochs. Reading parts in order takes
  // time in proportion to the trace.
  Trace read_part(std::size_t attempt, const EpochSet& kept);

  // The epoch that holds an event of the latest part.
  std::size_t epoch_of(std::uint64_t tape, EventIndex index) const;
  // Where an event of the latest reading is on the tape that `read_all` gives.
  EventIndex index_in_all(std::uint64_t tape, EventIndex index) const;

 private:
  // A tape read up to a segment's end, with nothing kept so far.
  struct Checkpoint {
    SegmentChain::Place place;
    Abridger abridger;
  };

  struct Excerpt;

  void read_attempt(const Attempt& attempt, const EpochSet& kept, bool is_part,
                    TraceBuilder& builder);
  Excerpt cut_out(const TapeFiles& files, std::vector<Stretch> stretches, bool is_part);
  void add(const Excerpt& excerpt, bool is_part, TraceBuilder& builder);

  TraceFiles files_;
  Attempts attempts_;
  std::map<std::uint64_t, std::pair<const Attempt*, const Attempt::Member*>> members_;  // by tape
  // Each tape has its entry from the start, so that threads can fill them.
  std::map<std::uint64_t, std::unique_ptr<Checkpoint>> checkpoints_;  // by tape
  std::map<std::uint64_t, Splices> splices_;                          // of the latest reading
};

}  // namespace ranktape
