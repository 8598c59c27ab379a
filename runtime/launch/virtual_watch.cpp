#include "runtime/launch/virtual_watch.hpp"

#include <algorithm>

namespace ranktape {
namespace {

using namespace std::chrono_literals;

// For the tapes to explain the standstill. A cycle through the store takes a sighting or two.
constexpr auto kFaultGrace = 8s;
constexpr auto kLimitGrace = 5s;
constexpr auto kUncheckedGrace = 2s;
// Virtual GPUs compute on the launcher's cores, and a rank that is held up holds up all the others.
// The coordinator sees most faults at once, so until it does the tapes can wait.
constexpr auto kLeisure = 3s;

}  // namespace

void VirtualWatch::before_check(Follower* follower) {
  status_ = coordinator_.status();
  if (expects_losses_) status_.is_faulty = status_.has_conflict;
  status_at_ = Pace::Clock::now();
  if (!status_.is_faulty && !status_.simulator_limit && !limit_) {
    standing_since_.reset();
  } else if (!standing_since_) {
    standing_since_ = status_at_;
    if (follower != nullptr) follower->hurry();
  }
  if (follower != nullptr) follower->set_leisure(standing_since_ ? 0s : kLeisure);
}

std::optional<JobStop> VirtualWatch::after_check(const Follower* follower) {
  if (status_.blocked_call) return JobStop{StopReason::fault};  // no tape need ever show it
  if (!limit_ && !status_.is_faulty &&
      (status_.simulator_limit || (follower != nullptr && closes_a_cycle(*follower)))) {
    limit_ = {StopReason::simulator_limit, status_.simulator_limit.value_or(kEagerWaitLimit)};
    coordinator_.look_ahead();
  }
  if (!standing_since_) return std::nullopt;
  const auto grace = status_.is_faulty ? kFaultGrace : kLimitGrace;
  if (status_at_ - *standing_since_ <= (follower != nullptr ? grace : kUncheckedGrace))
    return std::nullopt;
  return limit_ ? limit_ : JobStop{StopReason::fault};
}

// The coordinator cannot see gloo or the store, and the tapes cannot see its waits. The two views
// add up only for waits that lasted from before the tapes were read until after.
bool VirtualWatch::closes_a_cycle(const Follower& follower) const {
  const Report* report = follower.report_since(status_at_);
  if (report == nullptr || report->cycle_needs.empty()) return false;
  const std::vector<EagerWait> still = coordinator_.status().eager_waits;
  return std::all_of(
      report->cycle_needs.begin(), report->cycle_needs.end(), [&](std::uint32_t pid) {
        return std::any_of(
            status_.eager_waits.begin(), status_.eager_waits.end(), [&](const EagerWait& wait) {
              return wait.pid == pid && std::count(still.begin(), still.end(), wait) > 0;
            });
      });
}

}  // namespace ranktape
