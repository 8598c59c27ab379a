// What each rank's tape says about its replica of a model.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

// When a sample was taken, in terms that ranks share. Counts of steps alone would not do: under
// Join, or after a skipped step, they differ for good.
struct SamplePoint {
  std::size_t collectives = 0;  // of the replicas' group
  bool is_final = false;
  std::size_t steps = 0;  // since the latest of those collectives; 0 if final

  auto operator<=>(const SamplePoint&) const = default;
};

using Fingerprinted = std::map<Ref<Text>, std::uint64_t>;

// One rank's samples of one subject at one moment.
struct SampleSet {
  struct Part {
    const Names* tensors = nullptr;
    const std::vector<std::uint64_t>* values = nullptr;
  };

  EventIndex index = 0;
  std::vector<Part> parts;

  bool is_identical(const SampleSet& other) const;
  Fingerprinted values() const;
  std::optional<std::uint64_t> value_of(Ref<Text> name) const;
};

struct SettingValue {
  std::string text;
  Ref<Stack> stack;  // the line that set it
  EventIndex index = 0;
};

// The optimizers' settings after some of a tape's changes.
struct SettingsCursor {
  std::size_t read = 0;
  std::map<std::uint32_t, std::map<std::string, SettingValue>> by_optimizer;
};

struct ReplicaLife {
  std::int32_t rank = 0;
  const Group::Member* member = nullptr;
  std::uint32_t model = 0;
  EventIndex wrapped = 0;
  // Its OptimizerSteps or, for a model that no optimizer updates, the ends of backward passes.
  std::vector<EventIndex> steps;
  std::vector<EventIndex> settings;                           // the process's OptimizerSettings
  std::array<std::map<SamplePoint, SampleSet>, 3> snapshots;  // by Subject

  // Caches, since local SGD has an onset to study after every averaging.
  mutable std::map<Ref<Text>, std::vector<EventIndex>> steps_by_parameter;
  mutable SettingsCursor settings_cursor;

  const History& history() const { return *member->history; }
  const std::map<SamplePoint, SampleSet>& of(Subject subject) const {
    return snapshots[static_cast<std::size_t>(subject)];
  }
  const SampleSet* find(Subject subject, const SamplePoint& moment) const;
};

// For each model that the group replicates, the members that sampled it.
std::vector<std::vector<ReplicaLife>> replicas_in(const Evidence& evidence, const Group& group);

}  // namespace ranktape
