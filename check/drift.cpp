// Replicas whose fingerprints differ.
#include <algorithm>
#include <set>

#include "check/detectors.hpp"
#include "check/drift_report.hpp"
#include "check/numbers.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

using Kind = DriftCause::Kind;
using Sampled = std::vector<std::pair<const ReplicaLife*, const SampleSet*>>;

// In the model's order.
std::vector<Ref<Text>> differing_parameters(const Sampled& sampled) {
  const SampleSet& first = *sampled.front().second;
  Fingerprinted seen;
  std::set<Ref<Text>> differing;
  std::vector<Ref<Text>> ordered;
  for (const auto& [life, snapshot] : sampled) {
    if (snapshot->is_identical(first)) continue;
    if (seen.empty()) seen = first.values();
    const Fingerprinted own = snapshot->values();
    for (const SampleSet::Part& part : snapshot->parts) {
      for (const Ref<Text> name : part.tensors->names) {
        const std::uint64_t value = own.at(name);
        if (seen.emplace(name, value).first->second != value && differing.insert(name).second) {
          ordered.push_back(name);
        }
      }
    }
  }
  return ordered;
}

// Nothing if either rank did not sample the parameter then.
std::optional<bool> agree_at(const ReplicaLife& one, const ReplicaLife& other,
                             const SamplePoint& moment, Ref<Text> parameter) {
  const SampleSet* first = one.find(Subject::parameters, moment);
  const SampleSet* second = other.find(Subject::parameters, moment);
  const auto value = first != nullptr ? first->value_of(parameter) : std::nullopt;
  const auto rival = second != nullptr ? second->value_of(parameter) : std::nullopt;
  return value && rival ? std::optional(*value == *rival) : std::nullopt;
}

// A model may be wrapped only to be evaluated, with each rank on a checkpoint of its own.
bool is_trained(const ReplicaLife& life) {
  const History& history = life.history();
  return std::any_of(history.training.begin(), history.training.end(),
                     [&](EventIndex index) {
                       const auto* step = history.at(index).as<OptimizerStep>();
                       const auto* input = history.at(index).as<ModelInput>();
                       return (step && step->model == life.model) ||
                              (input && input->model == life.model && input->is_grad_enabled &&
                               input->is_training);
                     }) ||
         history.at(life.wrapped).as<ModelSharded>();
}

// Replicas of one sharded model lie on many groups.
void merge_repeats(Diagnosis& diagnosis, std::size_t first) {
  std::vector<Candidate>& candidates = diagnosis.candidates;
  for (std::size_t at = first + 1; at < candidates.size();) {
    Finding& kept = candidates[first].finding;
    const Finding& repeat = candidates[at].finding;
    if (repeat.message != kept.message) {
      ++at;
      continue;
    }
    kept.culprits.insert(kept.culprits.end(), repeat.culprits.begin(), repeat.culprits.end());
    kept.culprits = sorted(std::move(kept.culprits));
    if (!kept.context.ends_with(", and on others")) kept.context += ", and on others";
    candidates[first].frontier.merge(candidates[at].frontier);
    candidates.erase(candidates.begin() + static_cast<std::ptrdiff_t>(at));
  }
}

class DriftSearch {
 public:
  DriftSearch(const Evidence& evidence, const Group& group, const std::vector<ReplicaLife>& lives)
      : evidence_(evidence), group_(group) {
    for (const ReplicaLife& life : lives) {
      for (const auto& [moment, snapshot] : life.of(Subject::parameters)) {
        moments_[moment].emplace_back(&life, &snapshot);
      }
    }
    std::erase_if(moments_, [](const auto& entry) { return entry.second.size() < 2; });
  }

  void run(Diagnosis& diagnosis) {
    diagnosis.samples_compared += moments_.size();
    std::set<std::pair<Kind, Update::Reduction>> deliberate;
    for (auto at = moments_.begin(); at != moments_.end(); ++at) {
      std::vector<Ref<Text>> parameters = differing_parameters(at->second);
      if (parameters.empty()) continue;
      const Drift drift = study(at, std::move(parameters));
      const Kind kind = drift.cause.kind;
      const Interval& since = drift.factions[0].first().interval;
      // Over omitted steps the cause is a guess, and replicas may have met again unseen.
      const bool is_unseen = omits_between(since.life->history(), since.begin, since.end);
      if (kind == Kind::after_training) continue;
      if ((kind == Kind::loaded || kind == Kind::from_the_start) &&
          !is_trained(*at->second.front().first))
        return;
      const std::vector<Update>& updates = drift.factions[0].first().interval.updates;
      const std::pair habit(kind, kind == Kind::not_reduced
                                      ? updates[drift.cause.update.value_or(0)].reduction
                                      : Update::Reduction::done);
      const auto mended =
          drift.cause.may_mend() || is_unseen ? find_agreement(drift, at) : moments_.end();
      if (mended != moments_.end()) {
        if (kind == Kind::not_reduced || kind == Kind::unknown) deliberate.insert(habit);
        at = mended;
      } else {
        if (is_unseen ? deliberate.empty() : !deliberate.contains(habit))
          report_drift(evidence_, drift, diagnosis);
        return;
      }
    }
  }

 private:
  using Moments = std::map<SamplePoint, Sampled>;

  Moments::iterator find_agreement(const Drift& drift, Moments::iterator from) {
    return std::find_if(from, moments_.end(), [&](const auto& entry) {
      return agree_at(*drift.factions[0].first().interval.life,
                      *drift.factions[1].first().interval.life, entry.first,
                      drift.onset.parameter) == true;
    });
  }

  Drift study(Moments::iterator at, std::vector<Ref<Text>> parameters) {
    Drift drift{&group_, {parameters.front(), std::nullopt, at->first}, std::move(parameters)};
    struct Holder {
      std::int32_t rank;
      const ReplicaLife* life;
      std::uint64_t witness;
      std::uint64_t values;
    };
    std::vector<Holder> holders;
    for (const auto& [life, snapshot] : at->second) {
      Fingerprinted own = snapshot->values();
      if (!own.contains(drift.onset.parameter)) continue;
      drift.compared = std::max(drift.compared, own.size());
      std::uint64_t values = 0;
      for (const Ref<Text> name : drift.parameters) values = hash_of(values, own[name]);
      holders.push_back({life->rank, life, own[drift.onset.parameter], values});
    }
    auto factions = factions_of(
        holders, [](const Holder& one, const Holder& other) { return one.values == other.values; });
    std::stable_sort(factions.begin(), factions.end(), [](const auto& one, const auto& other) {
      return one.ranks.size() > other.ranks.size();
    });
    std::stable_partition(factions.begin() + 1, factions.end(), [&](const auto& faction) {
      return faction.first().witness != factions.front().first().witness;
    });

    for (auto earlier = at; earlier != moments_.begin() && !drift.onset.agreed;) {
      --earlier;
      if (agree_at(*factions[0].first().life, *factions[1].first().life, earlier->first,
                   drift.onset.parameter) == true) {
        drift.onset.agreed = earlier->first;
      }
    }
    for (const auto& faction : factions) {
      Faction<DriftedRank>& made = drift.factions.emplace_back(Faction<DriftedRank>{faction.ranks});
      for (const Holder& holder : faction.items) {
        made.items.push_back({holder.rank, Interval(evidence_.catalog, *holder.life, drift.onset)});
      }
      // A rank that agrees with one which loaded nothing has done no harm by loading.
      const bool have_all_loaded =
          std::all_of(made.items.begin(), made.items.end(),
                      [](const DriftedRank& each) { return each.interval.loading; });
      for (DriftedRank& each : made.items) {
        if (!have_all_loaded) each.interval.loading = nullptr;
      }
    }
    drift.cause =
        find_drift_cause(evidence_.catalog, drift.onset, drift.factions[0].first().interval,
                         drift.factions[1].first().interval);
    const Interval& since = drift.factions[0].first().interval;
    if (drift.cause.kind == Kind::from_the_start &&
        omits_between(since.life->history(), since.begin, since.end)) {
      drift.cause = {};
    }
    return drift;
  }

  const Evidence& evidence_;
  const Group& group_;
  Moments moments_;
};

}  // namespace

void find_replica_drift(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::size_t first = diagnosis.candidates.size();
  for (const Group& group : evidence.groups.all()) {
    for (const std::vector<ReplicaLife>& lives : replicas_in(evidence, group)) {
      DriftSearch(evidence, group, lives).run(diagnosis);
    }
  }
  merge_repeats(diagnosis, first);
}

}  // namespace ranktape
