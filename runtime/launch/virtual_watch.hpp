// Decides when a job on virtual GPUs has come to a standstill for good.
#pragma once

#include <optional>
#include <string>

#include "runtime/launch/follower.hpp"
#include "runtime/virtual/coordinator.hpp"
#include "traces/events.hpp"

namespace ranktape {

class VirtualWatch {
 public:
  explicit VirtualWatch(Coordinator& coordinator) : coordinator_(coordinator) {}

  // From now on, a process that is gone is the job's to deal with.
  void expect_losses() { expects_losses_ = true; }

  // These two go around each poll of the follower, which is null under --no-check.
  void before_check(Follower* follower);
  // Says why to stop the job, once the tapes have had their time to show a fault.
  std::optional<JobStop> after_check(const Follower* follower);

  // Set once the job's values are void: whatever it does then, it must not pass for clean.
  const std::optional<JobStop>& limit() const { return limit_; }

  const std::optional<BlockedCall>& blocked_call() const { return status_.blocked_call; }

 private:
  bool closes_a_cycle(const Follower& follower) const;

  Coordinator& coordinator_;
  CoordinatorStatus status_;
  Pace::Clock::time_point status_at_;
  std::optional<Pace::Clock::time_point> standing_since_;
  std::optional<JobStop> limit_;
  bool expects_losses_ = false;
};

}  // namespace ranktape
