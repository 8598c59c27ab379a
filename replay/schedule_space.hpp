// The schedules that a job can run under: drawn from a seed, or all of them in turn.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "sim/schedulers.hpp"

namespace ranktape::replay {

class ScheduleSpace {
 public:
  // With `lets_kernels_overtake`, a slot goes to whichever kernel is ready, and not to the oldest.
  ScheduleSpace(const Job& job, bool lets_kernels_overtake);

  // Without a strategy, successive seeds take turns among the random ones.
  Schedule draw(std::uint64_t seed, std::optional<Strategy> strategy) const;

  // Whether any GPU has kernels of several communicators.
  bool has_contention() const { return communicators_ > 1; }

  // How many sets of rules differ in what they do to this job. It stops growing at 2^32.
  std::uint64_t rule_set_count() const;
  Rules rule_set(std::uint64_t number) const;

 private:
  std::uint64_t slot_choices() const;

  bool is_open_ = false;  // whether the evidence allows any rules but the default ones
  bool lets_kernels_overtake_;
  std::uint64_t steps_ = 1;
  std::vector<std::uint64_t> send_sizes_{0};
  std::vector<bool Rules::*> flags_;
  // The most that one process has of each.
  std::uint32_t calls_ = 1;
  std::uint32_t calls_on_a_communicator_ = 1;
  std::uint32_t communicators_ = 1;
};

// Each set of rules, and under each, every order in which kernels can get their slots.
class Enumeration {
 public:
  explicit Enumeration(const ScheduleSpace& space) : space_(space) {}

  // Nothing, once all have been given.
  std::optional<Schedule> next();
  // After running the latest one.
  void learn(const PathScheduler& scheduler);

 private:
  const ScheduleSpace& space_;
  std::uint64_t rule_sets_begun_ = 0;
  std::vector<std::uint64_t> path_;
  std::vector<std::vector<std::uint64_t>> untried_;
  std::unordered_set<std::uint64_t> states_;
};

}  // namespace ranktape::replay
