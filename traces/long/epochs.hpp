// Cuts a job's tapes where every call so far has its partners.
//
// No pairing and no cycle of waits crosses such a cut. So the epochs between two cuts can be
// checked without those before them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "traces/long/abridger.hpp"
#include "traces/long/survey.hpp"

namespace ranktape {

struct Epoch {
  std::uint64_t cut = 0;     // at which it begins
  std::uint64_t events = 0;  // on all tapes
  // The same, once it is cut out: a late completion or fingerprint goes with what it is about.
  std::uint64_t events_held = 0;
  Conduct conduct;  // of all tapes
  // A bit for each model, by its number modulo 8.
  std::uint8_t sampled = 0;
  std::uint8_t differing = 0;
};

// Where one tape's cuts are, in a byte or two each.
class Cuts {
 public:
  explicit Cuts(const TapeSurvey& survey);

  // Each pair is two cuts, and they ascend. Past the last cut is the tape's end.
  std::vector<Stretch> stretches_between(
      const std::vector<std::pair<std::uint64_t, std::uint64_t>>& pairs) const;
  std::uint64_t cut_before(EventIndex wanted) const;

 private:
  std::string steps_;
};

// The tapes of one attempt at a job.
struct Attempt {
  struct Member {
    const TapeFiles* files = nullptr;
    Cuts cuts;
  };

  std::vector<Member> members;
  Ruler ruler;
  std::vector<Epoch> epochs;                               // at least one
  bool lacks_first_epoch = false;                          // some of it was dropped
  std::uint64_t first_unfinished_cut = ~std::uint64_t{0};  // before a call that never completed
};

struct Attempts {
  std::vector<Attempt> all;
  std::vector<const TapeFiles*> others;  // those that make no call
  std::uint64_t events = 0;              // that the files hold
};

// With fewer events than `events_min`, and nothing dropped, it does not try hard.
Attempts find_epochs(const TraceFiles& files, std::uint64_t events_min);

}  // namespace ranktape
