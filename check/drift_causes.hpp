// Why two replicas came apart, as far as their tapes tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/replicas.hpp"

namespace ranktape {

// One parameter, and the samples between which it came to differ.
struct Onset {
  Ref<Text> parameter;
  std::optional<SamplePoint> agreed;
  SamplePoint differed;
};

// What led up to one update of a replica.
struct Update {
  std::size_t number = 0;  // from 1
  EventIndex index = 0;
  const OptimizerStep* step = nullptr;      // null for a model that no optimizer updates
  const ModelInput* forward = nullptr;      // the latest through the wrapper, with gradients on
  const BackwardBegin* backward = nullptr;  // the latest
  std::size_t backward_count = 0;
  std::size_t reduced_count = 0;  // the backward passes that used the replicas' group

  enum class Reduction : std::uint8_t {
    done,
    bypassed,    // no forward pass went through the wrapper
    turned_off,  // the last one ran under no_sync
    absent,      // the last backward pass used no collective, for some other reason
    excluded,    // the parameter was frozen, or not there, when the model was wrapped
  };
  Reduction reduction = Reduction::done;
};

// One rank's part in an onset.
struct Interval {
  Interval(const Catalog& catalog, const ReplicaLife& replica, const Onset& onset);

  const ReplicaLife* life;
  EventIndex begin = 0;
  EventIndex end = 0;
  std::optional<Update> previous;  // the latest that left the replicas equal
  std::vector<Update> updates;
  bool is_held = false;                    // an optimizer has the parameter
  const WeightsLoaded* loading = nullptr;  // the latest
  // After its last update:
  bool is_disturbed = false;  // it was loaded or converted
  bool may_be_written = false;
  bool has_late_backward = false;

  using Settings = std::map<std::string, SettingValue>;
  // Valid until the next call. Quick if the updates are asked for in their order.
  const Settings& settings_at(const Update& update) const;
  SettingValue setting_at(const Update& update, const std::string& name) const;
};

struct DriftCause {
  enum class Kind : std::uint8_t {
    unknown,
    after_training,  // no fault
    from_the_start,
    not_reduced,
    gradients_changed,
    steps_differ,
    settings_differ,
    state_differs,
    loaded,
  };
  Kind kind = Kind::unknown;
  std::optional<std::size_t> update;  // among the interval's, if the cause lies in one
  std::string detail;                 // the setting, or the state's tensor

  // Local SGD and perturbed weights come together again, and a late broadcast mends a start.
  bool may_mend() const {
    return kind == Kind::not_reduced || kind == Kind::unknown || kind == Kind::from_the_start ||
           kind == Kind::loaded;
  }
};

DriftCause find_drift_cause(const Catalog& catalog, const Onset& onset, const Interval& one,
                            const Interval& other);

inline constexpr const char* kLoadedSetting = "state_dict";
inline constexpr const char* kCountSetting = "number of parameters";

}  // namespace ranktape
