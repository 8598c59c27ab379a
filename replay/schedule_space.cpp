#include "replay/schedule_space.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "check/deadlocks.hpp"
#include "sim/happens_before.hpp"
#include "sim/random.hpp"

namespace ranktape::replay {

ScheduleSpace::ScheduleSpace(const Job& job, bool lets_kernels_overtake)
    : is_open_(shows_streams(job)), lets_kernels_overtake_(lets_kernels_overtake) {
  std::set<std::uint64_t> send_sizes;
  bool has_root_call = false;
  bool has_collective = false;
  bool has_message = false;
  bool has_free = false;
  for (const Worker& worker : job.workers) {
    std::map<CommId, std::uint32_t> calls_by_comm;
    std::uint32_t calls = 0;
    for (const Event& event : worker.tape->events) {
      const auto* call = event.as<Call>();
      steps_ += call != nullptr ? 2 : stream_of(event.body) != 0;
      has_free |= event.as<Free>() != nullptr;
      if (!is_open_ || call == nullptr || call->stream == 0) continue;
      const Signature& signature = call->signature;
      has_root_call |= has_root(signature.function);
      (is_point_to_point(signature.function) ? has_message : has_collective) = true;
      if (signature.function == Function::send && signature.count != kUnknownCount) {
        send_sizes.insert(std::max<std::uint64_t>(signature.count * size_of(signature.type), 1));
      }
      calls_ = std::max(calls_, ++calls);
      calls_on_a_communicator_ = std::max(calls_on_a_communicator_, ++calls_by_comm[call->comm]);
    }
    communicators_ = std::max<std::uint32_t>(communicators_, calls_by_comm.size());
  }
  send_sizes_.insert(send_sizes_.end(), send_sizes.begin(), send_sizes.end());
  if (has_root_call) flags_.push_back(&Rules::collectives_wait_for_all);
  if (has_message) flags_.push_back(&Rules::peer_connect_blocks);
  if (has_collective) flags_.push_back(&Rules::collective_connect_blocks);
  if (has_collective && communicators_ > 1) flags_.push_back(&Rules::collectives_keep_order);
  if (has_free && is_open_) flags_.push_back(&Rules::free_blocks);
}

Schedule ScheduleSpace::draw(std::uint64_t seed, std::optional<Strategy> strategy) const {
  constexpr std::array kRandom{Strategy::uniform, Strategy::priorities, Strategy::stragglers};
  constexpr std::uint64_t kChangePointsMax = 3;
  Schedule schedule{seed, is_open_ ? rules_of_seed(seed) : Rules{},
                    strategy.value_or(kRandom[seed % kRandom.size()])};
  if (lets_kernels_overtake_) schedule.rules.slots_go_in_order = false;
  if (schedule.strategy == Strategy::priorities) {
    schedule.choices = {Random(hash_of(seed, steps_)).below(kChangePointsMax + 1), steps_};
  }
  return schedule;
}

// No limit; each number that can hold a kernel up, in order; and each such number, in any order.
// One communicator's kernels run in order anyway (G9).
std::uint64_t ScheduleSpace::slot_choices() const {
  if (communicators_ == 1) return 1;
  return calls_ + (lets_kernels_overtake_ ? communicators_ - 1 : 0);
}

std::uint64_t ScheduleSpace::rule_set_count() const {
  constexpr std::uint64_t kCountMax = std::uint64_t{1} << 32U;
  std::uint64_t count = std::uint64_t{1} << flags_.size();
  for (const std::uint64_t choices : {std::uint64_t{send_sizes_.size()},
                                      std::uint64_t{calls_on_a_communicator_}, slot_choices()}) {
    count = choices > kCountMax / count ? kCountMax : count * choices;
  }
  return count;
}

Rules ScheduleSpace::rule_set(std::uint64_t number) const {
  const auto digit = [&](std::uint64_t base) {
    return std::exchange(number, number / base) % base;
  };
  Rules rules;
  // Counted from the end, so that the search meets the contended slots first.
  const std::uint64_t slots = slot_choices() - 1 - digit(slot_choices());
  rules.slots_go_in_order = slots > 0 && slots < calls_;
  rules.kernel_slots = slots < calls_ ? slots : slots - calls_ + 1;
  for (const auto flag : flags_) rules.*flag ^= digit(2) != 0;
  rules.send_buffer_bytes = send_sizes_[digit(send_sizes_.size())];
  rules.queue_depth = digit(calls_on_a_communicator_);
  return rules;
}

std::optional<Schedule> Enumeration::next() {
  if (untried_.empty()) {
    if (rule_sets_begun_ == space_.rule_set_count()) return std::nullopt;
    ++rule_sets_begun_;
    states_.clear();
    untried_.emplace_back();
  }
  path_ = std::move(untried_.back());
  untried_.pop_back();
  return Schedule{0, space_.rule_set(rule_sets_begun_ - 1), Strategy::path, path_};
}

// Past its path, the run took the first way at each fork. The others are left to try.
void Enumeration::learn(const PathScheduler& scheduler) {
  const std::vector<PathScheduler::Fork>& forks = scheduler.forks();
  for (std::size_t at = path_.size(); at < forks.size(); ++at) {
    if (!states_.insert(forks[at].state).second) return;
    for (std::uint64_t way = 1; way < forks[at].ways; ++way) {
      std::vector<std::uint64_t>& path = untried_.emplace_back(path_);
      path.resize(at);
      path.push_back(way);
    }
  }
}

}  // namespace ranktape::replay
