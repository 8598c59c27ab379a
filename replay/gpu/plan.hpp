// All that is worked out about a job before a GPU is touched. Every machine gets the same.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>

#include "replay/gpu/predictions.hpp"
#include "replay/gpu/script.hpp"
#include "replay/gpu/steering.hpp"

namespace ranktape::gpu {

struct Plan {
  // Throws GpuReplayUnavailable.
  Plan(const Job& job, const std::optional<Schedule>& schedule)
      : scripts(write_scripts(job)), predictions(predict(scripts)) {
    if (schedule) steering = steer(job, scripts, *schedule);
  }

  std::span<const GateOrder> gates_of(std::size_t process) const {
    if (!steering) return {};
    return steering->gates[process];
  }

  Scripts scripts;
  Predictions predictions;
  std::optional<Steering> steering;
};

struct Patience {
  std::chrono::seconds hang_after{30};          // with nothing finishing
  std::chrono::milliseconds gate_budget{5000};  // for one gate's wait
};

// One run of a plan.
struct Trial {
  const Plan& plan;
  std::uint64_t seed = 0;  // decides the values and, unless gates steer, the delays
  Patience patience;

  bool has_delays() const { return seed != 0 && !plan.steering; }
};

}  // namespace ranktape::gpu
