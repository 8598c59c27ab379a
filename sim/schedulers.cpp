#include "sim/schedulers.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "sim/place_tree.hpp"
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
  if (step.stream != 0) return hash_of(step.origin.process, step.stream, 0);
  return std::visit(
      [&](const auto& event) {
        CommId comm = 0;
        if constexpr (requires { event.comm; }) comm = event.comm;
        return hash_of(step.origin.process, 0, comm);
      },
      job.workers[step.origin.process].tape->events[step.origin.event].body);
}

// Keeps a score for each enabled step, so that a pick need not look at them all.
class ScoringScheduler : public Scheduler, EnabledWatcher {
 public:
  EnabledWatcher* watcher() override { return this; }
  EventIndex events_per_turn(const Job& job) const override { return long_turn(job); }

 protected:
  virtual std::uint64_t score_of(const Step& step) const = 0;

  // A driver other than `play` may not have let it watch.
  const sim::PlaceTree& scores_of(std::span<const Step> enabled) const {
    if (!is_watching_) rescore(enabled);
    return scores_;
  }
  void rescore(std::span<const Step> enabled) const {
    scores_ = {};
    for (const Step& step : enabled) scores_.push_back(score_of(step));
  }

 private:
  void on_enabled(const Step& step) override {
    is_watching_ = true;
    scores_.push_back(score_of(step));
  }
  void on_disabled(std::size_t index) override { scores_.remove(index); }

  mutable sim::PlaceTree scores_;
  bool is_watching_ = false;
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
class PriorityScheduler : public ScoringScheduler {
 public:
  PriorityScheduler(const Schedule& schedule, const Job& job) : job_(job), seed_(schedule.seed) {
    Random random(seed_);
    for (std::uint64_t point = 0; point < schedule.choices.at(0); ++point) {
      change_points_.insert(random.below(schedule.choices.at(1)));
    }
    next_low_ = change_points_.size();
  }

  std::size_t pick(std::span<const Step> enabled) override {
    const std::size_t best = scores_of(enabled).next_highest(0);
    if (change_points_.empty() || *change_points_.begin() != steps_++) return best;
    change_points_.erase(change_points_.begin());
    lowered_[strand_of(job_, enabled[best])] = --next_low_;
    rescore(enabled);
    return scores_of(enabled).next_highest(0);
  }

 private:
  std::uint64_t score_of(const Step& step) const override {
    constexpr std::uint64_t kAboveLowered = std::uint64_t{1} << 63U;
    const std::uint64_t strand = strand_of(job_, step);
    const auto low = lowered_.find(strand);
    return low != lowered_.end() ? low->second : hash_mix(seed_, strand) | kAboveLowered;
  }

  const Job& job_;
  std::uint64_t seed_;
  std::set<std::uint64_t> change_points_;  // those still ahead
  std::map<std::uint64_t, std::uint64_t> lowered_;
  std::uint64_t next_low_ = 0;
  std::uint64_t steps_ = 0;
};

// Picks at random, but a slow step only when there is no other.
class DelayingScheduler : public ScoringScheduler {
 public:
  using IsSlow = std::function<bool(const Step&)>;

  DelayingScheduler(std::uint64_t seed, IsSlow is_slow, bool waits_for_all_events)
      : random_(seed), is_slow_(std::move(is_slow)), waits_for_all_events_(waits_for_all_events) {}

  std::size_t pick(std::span<const Step> enabled) override {
    return scores_of(enabled).next_highest(random_.below(enabled.size()));
  }

  bool wants_more(std::span<const Step> enabled) const override {
    return waits_for_all_events_ && scores_of(enabled).highest() == 0;
  }

 private:
  std::uint64_t score_of(const Step& step) const override { return is_slow_(step) ? 0 : 1; }

  Random random_;
  IsSlow is_slow_;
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
