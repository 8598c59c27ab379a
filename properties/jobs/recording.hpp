// The tapes that a scenario's job leaves, and the truth about them.
#pragma once

#include <vector>

#include "properties/jobs/rehearsal.hpp"
#include "traces/trace.hpp"

namespace ranktape::jobs {

// Makes one tape at a time, so a large job need not fit in memory. It does no damage.
class Recording {
 public:
  // The tapes cite `catalog`.
  Recording(const Scenario& scenario, Catalog& catalog);

  const std::vector<Truth>& truths() const { return truths_; }

  // Without its events.
  Tape label_of(std::int32_t rank) const;
  std::vector<Event> events_of(std::int32_t rank);
  Tape launcher();

 private:
  // What ends the ranks that are stuck.
  enum class Finale : std::uint8_t { teardown, timeouts, hang_limit, simulator_limit };

  void choose_finale();
  std::uint64_t tape_id_of(std::int32_t rank) const;
  std::uint64_t time_of(std::int32_t rank, EventIndex index) const;
  std::uint64_t end_of(std::int32_t rank) const;
  bool times_out(std::int32_t rank) const;
  void add_ending(std::int32_t rank, std::vector<Event>& events);

  Program program_;
  Vocabulary words_;
  std::vector<Truth> truths_;
  std::vector<Edit> edits_;
  std::vector<Progress> progress_;  // by rank
  Finale finale_ = Finale::teardown;
  std::uint64_t quiet_us_ = 0;  // no rank gets any further after this
};

struct Generated {
  Trace trace;
  std::vector<Truth> truths;  // of the faults that the job had a place for
};

// With its damage.
Generated generate(const Scenario& scenario);

}  // namespace ranktape::jobs
