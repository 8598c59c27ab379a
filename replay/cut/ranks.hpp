// Leaves ranks out of a trace, as if the job had been started without them.
#pragma once

#include <cstdint>
#include <vector>

#include "check/report.hpp"
#include "replay/cut/omissions.hpp"
#include "replay/cut/rosters.hpp"

namespace ranktape::cut {

// What becomes of a message to or from a rank that is left out.
enum class Strays : std::uint8_t {
  dropped,
  passed_on,  // to the next rank that stays, in steps of the same length, so a ring stays a ring
};

struct RankCut {
  Tapes tapes;
  std::uint64_t messages_dropped = 0;  // sends and receives
  std::uint64_t messages_passed_on = 0;
  std::uint64_t roots_moved = 0;  // calls whose root left, and is now their communicator's rank 0
};

class RankCutter {
 public:
  // The tapes must outlive it, unchanged. Its cuts add definitions to the catalog.
  explicit RankCutter(Trace& trace);

  // In each job, the n-th of these ranks becomes rank n. Tapes of no job are left out.
  RankCut keep(const Ranks& ranks, Strays strays = Strays::dropped) const;

  const std::vector<Job>& jobs() const { return jobs_; }
  const Rosters& rosters(std::size_t job) const { return rosters_[job]; }

 private:
  Trace& trace_;
  std::vector<Job> jobs_;
  std::vector<Rosters> rosters_;
};

}  // namespace ranktape::cut
