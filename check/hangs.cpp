#include "check/hangs.hpp"

#include <algorithm>

namespace ranktape {
namespace {

// A waiter also gives up when it loses a peer, and then a rank that is late is not the reason.
bool had_all_its_peers(const Wait& wait, std::uint64_t at_us) {
  const auto was_alive = [&](const History& history) {
    return history.end_us.value_or(at_us) >= at_us;
  };
  return std::all_of(wait.waiters.begin(), wait.waiters.end(),
                     [&](const CallView& call) { return was_alive(*call.history); }) &&
         std::all_of(wait.missing.begin(), wait.missing.end(), [&](const Wait::Missing& each) {
           // The store times out by itself, whoever has finished meanwhile.
           return each.is_fully_recorded() &&
                  (was_alive(*each.history) || (wait.is_for_any && each.history->exit_status == 0));
         });
}

std::optional<std::uint64_t> hang_us(const Evidence& evidence, const Wait& wait) {
  const History& waiter = *wait.waiters.front().history;
  // Virtual GPUs that look ahead finish nothing, so a timeout then is their doing.
  if (waiter.stop != nullptr && waiter.stop->reason == StopReason::simulator_limit)
    return std::nullopt;
  const std::optional<std::uint64_t> gave_up = wait.gave_up_us();
  if (gave_up && had_all_its_peers(wait, *gave_up)) return gave_up;
  if (waiter.stop != nullptr && waiter.stop->reason == StopReason::hang) return waiter.stop_us;
  const auto& limit = evidence.options.hang_limit;
  if (limit && wait.since_us() + limit->patience_us <= limit->now_us) return limit->now_us;
  return std::nullopt;
}

int precedence_of(const Wait& wait) {
  if (wait.is_in_store) return 2;
  return wait.is_message ? 0 : 1;
}

}  // namespace

Hangs::Hangs(const Evidence& evidence, const std::vector<Wait>& all_waits) : waits(all_waits) {
  std::map<const Wait*, std::uint64_t> since_us;
  for (const Wait& wait : waits) {
    since_us[&wait] = wait.since_us();
    for (const CallView& call : wait.waiters) {
      const Wait*& own = own_waits_[call.history];
      const bool is_earlier = own != nullptr && precedence_of(wait) == precedence_of(*own) &&
                              since_us[&wait] < since_us[own];
      if (own == nullptr || precedence_of(wait) > precedence_of(*own) || is_earlier) own = &wait;
    }
  }
  for (const Wait& wait : waits) {
    if (const auto time = hang_us(evidence, wait)) mark_hung(wait, *time);
  }
}

std::optional<std::uint64_t> Hangs::hung_us(const Wait& wait) const {
  const auto found = hung_us_.find(&wait);
  return found == hung_us_.end() ? std::nullopt : std::optional(found->second);
}

const Wait* Hangs::own_wait(const History* history) const {
  const auto found = own_waits_.find(history);
  return found == own_waits_.end() ? nullptr : found->second;
}

// Whatever a hung wait's missing ranks are waiting for is part of that hang.
void Hangs::mark_hung(const Wait& first, std::uint64_t time_us) {
  for (std::vector<const Wait*> work{&first}; !work.empty();) {
    const Wait* wait = work.back();
    work.pop_back();
    const auto [known, is_new] = hung_us_.try_emplace(wait, time_us);
    if (!is_new && known->second <= time_us) continue;
    known->second = time_us;
    for (const Wait::Missing& missing : wait->missing) {
      if (const Wait* own = own_wait(missing.history)) work.push_back(own);
    }
  }
}

}  // namespace ranktape
