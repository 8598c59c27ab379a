#include "views/drift_charts.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "check/numbers.hpp"
#include "check/replicas.hpp"
#include "check/words.hpp"
#include "traces/hash.hpp"
#include "views/beginnings.hpp"
#include "views/numbering.hpp"
#include "views/steps.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kChartsMax = 3;
constexpr std::size_t kRowsMax = 8;
constexpr std::size_t kAroundOnset = 8;  // moments on each side
constexpr std::size_t kAtEnds = 6;

// By replica; null for one that took no sample then.
using Samples = std::vector<const SampleSet*>;

struct Comparison {
  std::map<Ref<Text>, std::set<std::uint64_t>> values;  // by parameter
  std::vector<Ref<Text>> differing;                     // in the model's order

  explicit Comparison(const Samples& samples) {
    const SampleSet* first = nullptr;
    std::vector<Ref<Text>> order;
    for (const SampleSet* sample : samples) {
      if (sample == nullptr || (first != nullptr && sample->is_identical(*first))) continue;
      if (first == nullptr) first = sample;
      for (const SampleSet::Part& part : sample->parts) {
        for (const Ref<Text> name : part.tensors->names) {
          if (values.try_emplace(name).second) order.push_back(name);
        }
      }
      for (const auto& [name, value] : sample->values()) values[name].insert(value);
    }
    std::copy_if(order.begin(), order.end(), std::back_inserter(differing),
                 [&](Ref<Text> name) { return values[name].size() > 1; });
  }
};

std::vector<std::int32_t> number_values(const Samples& samples, const Comparison& comparison) {
  std::vector<std::uint64_t> hashes(samples.size());
  std::map<std::uint64_t, std::ptrdiff_t> counts;
  std::vector<std::size_t> sampled;
  for (std::size_t life = 0; life < samples.size(); ++life) {
    if (samples[life] == nullptr) continue;
    Fingerprinted own = comparison.differing.empty() ? Fingerprinted{} : samples[life]->values();
    for (const Ref<Text> name : comparison.differing)
      hashes[life] = hash_of(hashes[life], own[name]);
    ++counts[hashes[life]];
    sampled.push_back(life);
  }
  std::stable_sort(sampled.begin(), sampled.end(), [&](std::size_t one, std::size_t other) {
    return counts[hashes[one]] > counts[hashes[other]];
  });
  std::vector<std::int32_t> numbers(samples.size(), DriftChart::kNotSampled);
  Numbering<std::uint64_t> numbering;
  for (const std::size_t life : sampled) numbers[life] = numbering(hashes[life]);
  return numbers;
}

class Charter {
 public:
  explicit Charter(const std::vector<ReplicaLife>& lives) : lives_(lives), rows_(lives.size()) {
    std::map<SamplePoint, Samples> by_point;
    for (std::size_t life = 0; life < lives.size(); ++life) {
      for (const auto& [point, sample] : lives[life].of(Subject::parameters)) {
        by_point.try_emplace(point, lives.size()).first->second[life] = &sample;
      }
    }
    for (auto& [point, samples] : by_point) {
      if (std::ssize(samples) - std::count(samples.begin(), samples.end(), nullptr) < 2) continue;
      moments_.emplace_back(point, std::move(samples));
    }
    // Replicas may part and meet again by design, so the last parting is the one to show.
    for (std::size_t at = moments_.size(); at-- > 0;) {
      const bool differs = !Comparison(moments_[at].second).differing.empty();
      if (!differs && onset_) break;
      if (differs) onset_ = at;
    }
  }

  bool is_empty() const { return moments_.empty(); }
  bool differs() const { return onset_.has_value(); }

  DriftChart chart(const Catalog& catalog, const Group& group, const Ranks& culprits) {
    DriftChart chart{group.label(), moments_.size()};
    std::vector<StepCounter> counters;
    counters.reserve(lives_.size());
    for (const ReplicaLife& life : lives_) counters.emplace_back(life.history());
    std::vector<Comparison> comparisons;
    for (std::size_t at = 0; at < moments_.size(); ++at) {
      if (!is_shown(at)) continue;
      const Comparison& comparison = comparisons.emplace_back(moments_[at].second);
      chart.moments.push_back({steps_before(moments_[at].second, counters),
                               moments_[at].first.is_final, comparison.values.size(),
                               comparison.differing.size(),
                               at > 0 && (!is_shown(at - 1) || follows_omission(at))});
      const std::vector<std::int32_t> numbers = number_values(moments_[at].second, comparison);
      for (std::size_t life = 0; life < lives_.size(); ++life) rows_[life].push_back(numbers[life]);
    }
    add_replicas(culprits, chart);
    add_parameters(catalog, comparisons, chart);
    return chart;
  }

 private:
  bool is_shown(std::size_t at) const {
    const std::size_t onset = onset_.value_or(kAroundOnset);
    return at < kAtEnds || at + kAtEnds >= moments_.size() ||
           (at + kAroundOnset >= onset && at < onset + kAroundOnset);
  }

  bool follows_omission(std::size_t at) const {
    for (std::size_t life = 0; life < lives_.size(); ++life) {
      const SampleSet* before = moments_[at - 1].second[life];
      const SampleSet* now = moments_[at].second[life];
      if (before == nullptr || now == nullptr) continue;
      return omits_between(lives_[life].history(), before->index, now->index);
    }
    return false;
  }

  // Of the rank that has taken the most.
  std::uint64_t steps_before(const Samples& samples,
                             const std::vector<StepCounter>& counters) const {
    std::uint64_t most = 0;
    for (std::size_t life = 0; life < lives_.size(); ++life) {
      if (samples[life] == nullptr) continue;
      const std::vector<EventIndex>& steps = lives_[life].steps;
      const EventIndex index = samples[life]->index;
      const auto on_tape = std::lower_bound(steps.begin(), steps.end(), index) - steps.begin();
      most = std::max(most, counters[life].taken_before(index, lives_[life].model, on_tape));
    }
    return most;
  }

  void add_replicas(const Ranks& culprits, DriftChart& chart) const {
    std::map<std::pair<std::vector<std::int32_t>, bool>, Ranks> folds;
    for (std::size_t life = 0; life < lives_.size(); ++life) {
      const std::int32_t rank = lives_[life].rank;
      folds[{rows_[life], std::binary_search(culprits.begin(), culprits.end(), rank)}].push_back(
          rank);
    }
    for (const auto& [key, ranks] : folds)
      chart.replicas.push_back({sorted(ranks), key.second, key.first});
    std::stable_sort(
        chart.replicas.begin(), chart.replicas.end(),
        [](const auto& one, const auto& other) { return one.ranks.size() > other.ranks.size(); });
    for (; chart.replicas.size() > kRowsMax; chart.replicas.pop_back()) {
      const Ranks& ranks = chart.replicas.back().ranks;
      chart.left_out.insert(chart.left_out.end(), ranks.begin(), ranks.end());
    }
    chart.left_out = sorted(std::move(chart.left_out));
  }

  static void add_parameters(const Catalog& catalog, const std::vector<Comparison>& comparisons,
                             DriftChart& chart) {
    std::set<Ref<Text>> seen;
    for (const Comparison& comparison : comparisons) {
      for (const Ref<Text> name : comparison.differing) {
        if (seen.size() == kRowsMax || !seen.insert(name).second) continue;
        DriftChart::Parameter& row =
            chart.parameters.emplace_back(DriftChart::Parameter{catalog[name].value});
        for (const Comparison& each : comparisons) {
          const auto held = each.values.find(name);
          row.values.push_back(held == each.values.end()
                                   ? DriftChart::kNotSampled
                                   : static_cast<std::int32_t>(held->second.size()));
        }
      }
    }
  }

  const std::vector<ReplicaLife>& lives_;
  std::vector<std::pair<SamplePoint, Samples>> moments_;  // those of two replicas or more
  std::optional<std::size_t> onset_;
  std::vector<std::vector<std::int32_t>> rows_;  // by replica
};

}  // namespace

DriftCharts drift_charts_of(const Evidence& evidence, const Report& report) {
  const Ranks culprits = culprits_in(evidence, report);
  DriftCharts made;
  for (const Group& group : evidence.groups.all()) {
    for (const std::vector<ReplicaLife>& lives : replicas_in(evidence, group)) {
      Charter charter(lives);
      if (charter.is_empty()) continue;
      if (charter.differs() && made.differing == 0) made.charts.clear();
      ++(charter.differs() ? made.differing : made.agreeing);
      if (made.charts.size() < (charter.differs() ? kChartsMax : 1)) {
        made.charts.push_back(charter.chart(evidence.catalog, group, culprits));
      }
    }
  }
  return made;
}

}  // namespace ranktape
