#include "check/replicas.hpp"

#include <algorithm>
#include <utility>

#include "traces/hash.hpp"

namespace ranktape {
namespace {

// Fingerprints are compared by name, so only models with the same names can be replicas.
std::uint64_t kind_of(const Catalog& catalog, Ref<Layout> layout) {
  std::uint64_t kind = 0;
  for (const LayoutEntry& entry : catalog[layout].entries) {
    if (entry.is_buffer || !entry.is_replicated) continue;
    const std::vector<std::int64_t>& shape = catalog[entry.tensor].shape;
    kind = hash_bytes(shape.data(), shape.size() * sizeof shape[0], hash_of(kind, entry.name.id));
  }
  return kind;
}

// The wrapper ended, but training went on.
void drop_early_ends(ReplicaLife& life) {
  for (auto& snapshots : life.snapshots) {
    std::erase_if(snapshots, [&](const auto& entry) {
      return entry.first.is_final && !life.steps.empty() && entry.second.index < life.steps.back();
    });
  }
}

class LifeReader {
 public:
  LifeReader(const Evidence& evidence, const Group& group, const Group::Member& member)
      : evidence_(evidence), group_(group), member_(member), history_(*member.history) {
    for (const EventIndex index : history_.training) {
      std::visit([&](const auto& event) { read(event, index); }, history_.at(index).body);
    }
  }

  struct Model {
    std::uint64_t kind = 0;
    ReplicaLife life;
    bool has_optimizer = false;
    SamplePoint now;
  };
  std::map<std::uint32_t, Model> models;
  std::vector<EventIndex> settings;

 private:
  bool is_ours(std::uint32_t group) const {
    return evidence_.groups.find(history_.id, group) == &group_;
  }

  const SamplePoint& moment_of(Model& model, EventIndex index) const {
    const std::size_t position = member_.position_at(index);
    if (position != model.now.collectives) model.now = {position};
    return model.now;
  }

  void step(Model& model, EventIndex index) {
    moment_of(model, index);
    ++model.now.steps;
    model.life.steps.push_back(index);
  }

  template <class Other>
  void read(const Other& event, EventIndex index) {
    if constexpr (std::is_same_v<Other, ModelWrapped> || std::is_same_v<Other, ModelSharded>) {
      if (!is_ours(event.group)) return;
      models.try_emplace(event.model, Model{kind_of(evidence_.catalog, event.layout),
                                            {history_.rank(), &member_, event.model, index}});
    }
  }

  void read(const BackwardEnd& /*event*/, EventIndex index) {
    for (auto& [number, model] : models) {
      if (!model.has_optimizer) step(model, index);
    }
  }

  void read(const OptimizerStep& event, EventIndex index) {
    const auto found = models.find(event.model);
    if (found == models.end()) return;
    if (!std::exchange(found->second.has_optimizer, true)) found->second.life.steps.clear();
    step(found->second, index);
  }

  void read(const OptimizerSettings& /*event*/, EventIndex index) { settings.push_back(index); }

  void read(const Sample& event, EventIndex index) {
    const auto found = models.find(event.model);
    if (found == models.end() || !is_ours(event.group)) return;
    const SamplePoint now = moment_of(found->second, index);
    unanswered_[index] = event.is_final ? SamplePoint{now.collectives, true} : now;
  }

  void read(const Fingerprints& event, EventIndex /*index*/) {
    const auto asked = unanswered_.extract(event.sample);
    if (!asked) return;
    const Sample& sample = *history_.at(event.sample).as<Sample>();
    const Names& tensors = evidence_.catalog[sample.tensors];
    auto& snapshots = models[sample.model].life.snapshots;
    const auto subject = static_cast<std::size_t>(sample.subject);
    if (subject >= snapshots.size() || tensors.names.size() != event.values.size()) return;
    snapshots[subject]
        .try_emplace(asked.mapped(), SampleSet{event.sample})
        .first->second.parts.push_back({&tensors, &event.values});
  }

  const Evidence& evidence_;
  const Group& group_;
  const Group::Member& member_;
  const History& history_;
  std::map<EventIndex, SamplePoint> unanswered_;
};

}  // namespace

bool SampleSet::is_identical(const SampleSet& other) const {
  return std::equal(parts.begin(), parts.end(), other.parts.begin(), other.parts.end(),
                    [](const Part& one, const Part& another) {
                      return one.tensors == another.tensors && *one.values == *another.values;
                    });
}

Fingerprinted SampleSet::values() const {
  Fingerprinted all;
  for (const Part& part : parts) {
    for (std::size_t at = 0; at < part.values->size(); ++at) {
      all.emplace(part.tensors->names[at], (*part.values)[at]);
    }
  }
  return all;
}

std::optional<std::uint64_t> SampleSet::value_of(Ref<Text> name) const {
  for (const Part& part : parts) {
    const std::vector<Ref<Text>>& names = part.tensors->names;
    const auto found = std::find(names.begin(), names.end(), name);
    if (found != names.end()) return (*part.values)[found - names.begin()];
  }
  return std::nullopt;
}

const SampleSet* ReplicaLife::find(Subject subject, const SamplePoint& moment) const {
  const auto found = of(subject).find(moment);
  return found == of(subject).end() ? nullptr : &found->second;
}

std::vector<std::vector<ReplicaLife>> replicas_in(const Evidence& evidence, const Group& group) {
  std::vector<std::vector<ReplicaLife>> models;
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> indexes;  // by kind and repeat
  for (const Group::Member& member : group.members) {
    if (member.history == nullptr) continue;
    std::map<std::uint64_t, std::size_t> repeats;
    LifeReader reader(evidence, group, member);
    for (auto& [number, model] : reader.models) {
      const std::size_t repeat = repeats[model.kind]++;
      drop_early_ends(model.life);
      if (model.life.of(Subject::parameters).empty()) continue;
      model.life.settings = reader.settings;
      const auto [place, is_new] = indexes.try_emplace({model.kind, repeat}, models.size());
      if (is_new) models.emplace_back();
      models[place->second].push_back(std::move(model.life));
    }
  }
  return models;
}

}  // namespace ranktape
