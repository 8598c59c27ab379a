#include "sim/schedulers.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <unordered_map>

#include "sim/random.hpp"

namespace ranktape {
namespace {

// A rank that is held back shows something only if the others can get far ahead.
EventIndex long_turn(const Job& job) {
  constexpr EventIndex kEventsInFlight = 200'000;
  return std::max(kShortTurn, kEventsInFlight / std::max<std::size_t>(job.workers.size(), 1));
}

// What runs in order within a process: a stream, or on gloo a communicator.
std::uint64_t strand_of(const Job& job, const Step& step) {
  return std::visit(
      [&](const auto& event) {
        StreamId stream = 0;
        CommId comm = 0;
        if constexpr (requires { event.stream; }) stream = event.stream;
        if constexpr (requires { event.comm; }) comm = stream == 0 ? event.comm : 0;
        return hash_of(step.origin.process, stream, comm);
      },
      job.workers[step.origin.process].tape->events[step.origin.event].body);
}

// Remembers a costly answer for each place in the list of enabled steps, which changes little.
template <class Answer>
class Answers {
 public:
  template <class Ask>
  Answer at(std::span<const Step> enabled, std::size_t index, const Ask& ask) {
    if (index >= known_.size()) known_.resize(enabled.size());
    Known& known = known_[index];
    const Step& step = enabled[index];
    if (known.origin != step.origin || known.kind != step.kind) {
      known = {step.origin, ask(step), step.kind};
    }
    return known.answer;
  }
  void forget() { known_.clear(); }

 private:
  struct Known {
    Origin origin;
    Answer answer{};
    StepKind kind{};
  };

  std::vector<Known> known_;
};

class UniformScheduler : public Scheduler {
 public:
  explicit UniformScheduler(std::uint64_t seed) : random_(seed) {}

  std::size_t pick(std::span<const Step> enabled) override { return random_.below(enabled.size()); }

 private:
  Random random_;
};

// PCT (Burckhardt et al., ASPLOS 2010). The strand of the highest priority runs, and at each change
// point it drops below all others. A fault that needs d orderings among n strands and k steps shows
// in at least one of n k^(d-1) runs with d-1 change points.
class PriorityScheduler : public Scheduler {
 public:
  PriorityScheduler(const Schedule& schedule, const Job& job) : job_(job), seed_(schedule.seed) {
    Random random(seed_);
    for (std::uint64_t point = 0; point < schedule.choices.at(0); ++point) {
      change_points_.insert(random.below(schedule.choices.at(1)));
    }
    next_low_ = change_points_.size();
  }

  std::size_t pick(std::span<const Step> enabled) override {
    std::size_t best = highest(enabled);
    if (change_points_.contains(steps_++)) {
      lowered_[strand_of(job_, enabled[best])] = --next_low_;
      priorities_.forget();
      best = highest(enabled);
    }
    return best;
  }

  EventIndex events_per_turn(const Job& job) const override { return long_turn(job); }

 private:
  std::size_t highest(std::span<const Step> enabled) {
    const auto priority_of = [&](const Step& step) {
      constexpr std::uint64_t kAboveLowered = std::uint64_t{1} << 63U;
      const std::uint64_t strand = strand_of(job_, step);
      const auto low = lowered_.find(strand);
      return low != lowered_.end() ? low->second : hash_mix(seed_, strand) | kAboveLowered;
    };
    std::size_t best = 0;
    std::uint64_t best_priority = 0;
    for (std::size_t index = 0; index < enabled.size(); ++index) {
      const std::uint64_t priority = priorities_.at(enabled, index, priority_of);
      if (priority > best_priority) std::tie(best, best_priority) = std::pair(index, priority);
    }
    return best;
  }

  const Job& job_;
  std::uint64_t seed_;
  std::set<std::uint64_t> change_points_;
  std::unordered_map<std::uint64_t, std::uint64_t> lowered_;
  Answers<std::uint64_t> priorities_;
  std::uint64_t next_low_ = 0;
  std::uint64_t steps_ = 0;
};

// Picks at random, but a slow step only when there is no other.
class DelayingScheduler : public Scheduler {
 public:
  using IsSlow = std::function<bool(const Step&)>;

  DelayingScheduler(std::uint64_t seed, IsSlow is_slow, bool waits_for_all_events)
      : random_(seed), is_slow_(std::move(is_slow)), waits_for_all_events_(waits_for_all_events) {}

  std::size_t pick(std::span<const Step> enabled) override {
    const std::size_t first = random_.below(enabled.size());
    std::size_t index = first;
    do {
      if (!slowness_.at(enabled, index, is_slow_)) return index;
      if (++index == enabled.size()) index = 0;
    } while (index != first);
    return first;
  }

  EventIndex events_per_turn(const Job& job) const override { return long_turn(job); }

  bool wants_more(std::span<const Step> enabled) const override {
    return waits_for_all_events_ && std::all_of(enabled.begin(), enabled.end(), is_slow_);
  }

 private:
  Random random_;
  IsSlow is_slow_;
  Answers<bool> slowness_;
  bool waits_for_all_events_;
};

// One whole rank, or about a quarter of all strands.
DelayingScheduler::IsSlow choose_stragglers(std::uint64_t seed, const Job& job) {
  constexpr std::uint64_t kStrandsPerStraggler = 4;
  Random random(hash_of(seed, Strategy::stragglers));
  if (random.below(2) == 0 && !job.workers.empty()) {
    return [slow = random.below(job.workers.size())](const Step& step) {
      return step.origin.process == slow;
    };
  }
  return [&job, salt = random.next()](const Step& step) {
    return hash_mix(salt, strand_of(job, step)) % kStrandsPerStraggler == 0;
  };
}

}  // namespace

std::size_t PathScheduler::pick(std::span<const Step> enabled) {
  for (std::size_t index = enabled.size(); index-- > 0;) {
    if (!enabled[index].takes_slot) return index;
  }
  std::vector<std::size_t> ways(enabled.size());
  std::iota(ways.begin(), ways.end(), 0);
  std::sort(ways.begin(), ways.end(), [&](std::size_t one, std::size_t other) {
    return enabled[one].origin < enabled[other].origin;
  });
  std::size_t way = ways.front();
  if (ways.size() > 1) {
    if (forks_.size() < choices_.size()) way = ways[choices_[forks_.size()] % ways.size()];
    forks_.push_back({ways.size(), state_});
  }
  state_ += hash_of(enabled[way].origin.process, enabled[way].origin.event);
  return way;
}

std::unique_ptr<Scheduler> make_scheduler(const Schedule& schedule, const Job& job) {
  switch (schedule.strategy) {
    case Strategy::uniform: break;
    case Strategy::priorities: return std::make_unique<PriorityScheduler>(schedule, job);
    case Strategy::path: return std::make_unique<PathScheduler>(schedule.choices);
    case Strategy::stragglers:
      return std::make_unique<DelayingScheduler>(schedule.seed,
                                                 choose_stragglers(schedule.seed, job), false);
    case Strategy::hold: {
      const auto is_held = [process = schedule.choices.at(0),
                            event = schedule.choices.at(1)](const Step& step) {
        return step.origin.process == process && step.origin.event == event &&
               (step.kind == StepKind::complete || step.kind == StepKind::work);
      };
      return std::make_unique<DelayingScheduler>(schedule.seed, is_held, true);
    }
  }
  return std::make_unique<UniformScheduler>(schedule.seed);
}

}  // namespace ranktape
