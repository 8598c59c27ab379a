// The ways to pick a run's next step. Each is a function of its schedule and of the job alone.
#pragma once

#include <memory>

#include "sim/playback.hpp"
#include "sim/schedule.hpp"

namespace ranktape {

// Good for one `play` of this job, which must outlive it.
std::unique_ptr<Scheduler> make_scheduler(const Schedule& schedule, const Job& job);

// Runs whatever needs no slot first. That loses no outcome, since such steps disable nothing. So
// a run is decided by which kernel gets a slot whenever several could.
class PathScheduler : public Scheduler {
 public:
  struct Fork {
    std::uint64_t ways = 0;
    std::uint64_t state = 0;  // the same for all runs that have given slots to the same kernels
  };

  // Past the end of `choices`, it takes the first way.
  explicit PathScheduler(std::vector<std::uint64_t> choices) : choices_(std::move(choices)) {}

  std::size_t pick(std::span<const Step> enabled) override;
  EventIndex events_per_turn(const Job& /*job*/) const override { return ~EventIndex{0}; }

  const std::vector<Fork>& forks() const { return forks_; }

 private:
  std::vector<std::uint64_t> choices_;
  std::vector<Fork> forks_;
  std::uint64_t state_ = 0;
};

}  // namespace ranktape
