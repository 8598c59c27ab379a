#include "check/drift_causes.hpp"

#include <algorithm>
#include <set>

namespace ranktape {
namespace {

using Kind = DriftCause::Kind;

// What happened after the event at `from`, up to and including the update.
Update study(const ReplicaLife& life, EventIndex from, EventIndex index, std::size_t number) {
  const History& history = life.history();
  Update update{number, index, history.at(index).as<OptimizerStep>()};
  bool is_last_reduced = false;
  bool saw_other_model = false;
  std::size_t position = 0;
  for (EventIndex at = from + 1; at <= index; ++at) {
    const Event& event = history.at(at);
    if (const auto* input = event.as<ModelInput>(); input && input->is_grad_enabled) {
      if (input->model == life.model) update.forward = input;
      saw_other_model |= input->model != life.model;
    } else if (const auto* backward = event.as<BackwardBegin>()) {
      update.backward = backward;
      position = life.member->position_at(at);
    } else if (event.as<BackwardEnd>() != nullptr) {
      is_last_reduced = life.member->position_at(at) > position;
      ++update.backward_count;
      update.reduced_count += is_last_reduced ? 1 : 0;
    }
  }
  if (update.backward == nullptr) {
    if (update.forward != nullptr) update.reduction = Update::Reduction::absent;
    return update;
  }
  const bool is_wrapped = history.at(life.wrapped).as<ModelWrapped>() != nullptr;
  // A compiled wrapper's passes are not recorded, so its reductions count unless another's.
  if (is_wrapped && !update.forward && (update.reduced_count == 0 || saw_other_model)) {
    update.reduction = Update::Reduction::bypassed;
  } else if (update.forward != nullptr && !update.forward->syncs_gradients) {
    update.reduction = Update::Reduction::turned_off;
  } else if (!is_last_reduced) {
    update.reduction = Update::Reduction::absent;
  }
  return update;
}

// A step's samples come just before it, so they tell which optimizers hold the parameter.
const std::vector<EventIndex>& steps_on(const ReplicaLife& life, Ref<Text> parameter) {
  const auto [known, is_new] = life.steps_by_parameter.try_emplace(parameter);
  if (!is_new) return known->second;
  const auto optimizer_at = [&](EventIndex index) {
    const auto* step = life.history().at(index).as<OptimizerStep>();
    return step != nullptr ? step->optimizer : 0;
  };
  std::set<std::uint32_t> holders;
  for (const auto& [moment, snapshot] : life.of(Subject::parameters)) {
    const auto next = std::upper_bound(life.steps.begin(), life.steps.end(), snapshot.index);
    if (!moment.is_final && next != life.steps.end() && snapshot.value_of(parameter)) {
      holders.insert(optimizer_at(*next));
    }
  }
  std::vector<EventIndex>& steps = known->second = life.steps;
  std::erase_if(steps, [&](EventIndex index) {
    return !holders.empty() && !holders.contains(optimizer_at(index));
  });
  return steps;
}

// DDP reduces the parameters that were trained when it wrapped the model.
bool is_in_reducer(const Catalog& catalog, const ReplicaLife& life, Ref<Text> parameter) {
  const auto* wrapped = life.history().at(life.wrapped).as<ModelWrapped>();
  if (wrapped == nullptr) return true;
  const std::vector<LayoutEntry>& entries = catalog[wrapped->layout].entries;
  return std::any_of(entries.begin(), entries.end(), [&](const LayoutEntry& entry) {
    return entry.name == parameter && entry.requires_grad;
  });
}

bool is_local(const Update& update) { return update.reduction != Update::Reduction::done; }

class CauseFinder {
 public:
  CauseFinder(const Catalog& catalog, const Onset& onset, const Interval& one,
              const Interval& other)
      : catalog_(catalog),
        onset_(onset),
        one_(one),
        other_(other),
        shared_(std::min(one.updates.size(), other.updates.size())) {}

  // Gradients come before what the optimizer makes of them, and all else is a last resort.
  DriftCause find() const {
    const bool is_final = onset_.differed.is_final;
    // After training, one rank may well export averaged or pruned weights, or train on by itself.
    if (is_final && (one_.is_disturbed || other_.is_disturbed)) return no_fault();
    // A sharded optimizer holds only its share, and spreads the results after each step.
    if (shared_ > 0 && one_.is_held != other_.is_held) {
      return may_be_export() ? no_fault() : DriftCause{Kind::settings_differ, 0, kCountSetting};
    }
    const Interval& longer = one_.updates.size() > other_.updates.size() ? one_ : other_;
    const bool is_uneven = longer.updates.size() > shared_ && longer.updates.back().step != nullptr;
    if (is_uneven && std::none_of(longer.updates.begin(), longer.updates.end(), is_local)) {
      return {Kind::steps_differ};
    }
    for (std::size_t at = 0; at < shared_; ++at) {
      if (const auto cause = cause_in(at)) return *cause;
    }
    if (is_uneven) return is_final ? no_fault() : DriftCause{Kind::steps_differ};
    DriftCause cause = shared_ > 1 ? cause_between_samples() : DriftCause{};
    if (cause.kind == Kind::gradients_changed) return cause;
    if (!is_final && (one_.loading || other_.loading)) return {Kind::loaded};
    if (longer.updates.empty() && !is_final && !onset_.agreed) return {Kind::from_the_start};
    if (cause.kind != Kind::unknown) return cause;
    if (may_be_export() || (is_final && shared_ == 0)) return no_fault();
    if (shared_ == 0) return cause;
    // Momentum, for one, does nothing in the first step.
    const std::string name = differing_setting(one_.updates[0], other_.updates[0], false);
    return name.empty() ? cause : DriftCause{Kind::settings_differ, 0, name};
  }

 private:
  static DriftCause no_fault() { return {Kind::after_training}; }

  bool may_be_export() const {
    return onset_.differed.is_final && (one_.may_be_written || other_.may_be_written);
  }

  std::optional<DriftCause> cause_in(std::size_t at) const {
    const Update& first = one_.updates[at];
    const Update& second = other_.updates[at];
    const std::optional<bool> gradients_agree = compare_gradients(at);
    if (is_local(first) || is_local(second)) {
      // A job that reduces by hand, or accumulates, has had such steps without harm.
      const bool is_usual = one_.previous && is_local(*one_.previous) && other_.previous &&
                            is_local(*other_.previous);
      const bool is_accumulating =
          first.step == nullptr &&
          !std::all_of(one_.updates.begin(), one_.updates.end(), is_local) &&
          !std::all_of(other_.updates.begin(), other_.updates.end(), is_local);
      if (!gradients_agree.value_or(is_usual || is_accumulating)) return {{Kind::not_reduced, at}};
    } else if (gradients_agree == false) {
      return {{Kind::gradients_changed, at}};
    }
    if (const std::string name = differing_setting(first, second, true); !name.empty()) {
      return {{Kind::settings_differ, at, name}};
    }
    if (at == 0 && onset_.agreed) {
      const std::string name = differing_state(*onset_.agreed);
      if (!name.empty()) return {{Kind::state_differs, at, name}};
    }
    return std::nullopt;
  }

  // Steps that were not sampled leave their marks on the next ones.
  DriftCause cause_between_samples() const {
    const SamplePoint& moment = onset_.differed;
    const std::string name = differing_state(moment);
    // Gradients at the end may have been cleared, or be those of a pass that one rank made for
    // itself.
    const bool are_spoilt =
        moment.is_final &&
        (one_.has_late_backward || other_.has_late_backward || (may_be_export() && name.empty()));
    if (!are_spoilt && !is_local(one_.updates.back()) && !is_local(other_.updates.back()) &&
        compare_gradients_at(moment) == false) {
      return {Kind::gradients_changed};
    }
    return name.empty() ? DriftCause{} : DriftCause{Kind::state_differs, std::nullopt, name};
  }

  std::optional<bool> compare_gradients_at(const SamplePoint& moment) const {
    const SampleSet* first = one_.life->find(Subject::gradients, moment);
    const SampleSet* second = other_.life->find(Subject::gradients, moment);
    if (first == nullptr || second == nullptr) return std::nullopt;
    const auto one = first->value_of(onset_.parameter);
    const auto other = second->value_of(onset_.parameter);
    if ((!one && !other) || (moment.is_final && !(one && other))) return std::nullopt;
    return one == other;
  }

  std::optional<bool> compare_gradients(std::size_t at) const {
    const EventIndex from = at == 0 ? one_.begin : one_.updates[at - 1].index;
    std::optional<bool> answer;
    const auto& samples = one_.life->of(Subject::gradients);
    auto sample = onset_.agreed ? samples.lower_bound(*onset_.agreed) : samples.begin();
    for (; sample != samples.end() && sample->second.index < one_.updates[at].index; ++sample) {
      if (sample->second.index > from && !answer) answer = compare_gradients_at(sample->first);
    }
    return answer;
  }

  // A setting is new unless it differed in just this way at a harmless step.
  std::string differing_setting(const Update& first, const Update& second, bool must_be_new) const {
    const auto changed_since = [&](const Interval& interval, const SettingValue& value) {
      return !must_be_new || !interval.previous || value.index > interval.previous->index;
    };
    const auto& others = other_.settings_at(second);
    std::string found;
    for (const auto& [name, value] : one_.settings_at(first)) {
      const auto rival = others.find(name);
      if (name == kLoadedSetting || name.starts_with(kCountSetting) || rival == others.end() ||
          rival->second.text == value.text ||
          !(changed_since(one_, value) || changed_since(other_, rival->second))) {
        continue;
      }
      if (found.empty() || name == "optimizer" || (name == "lr" && found != "optimizer"))
        found = name;
    }
    return found;
  }

  std::string differing_state(const SamplePoint& moment) const {
    const auto values_of = [&](const Interval& interval) {
      const SampleSet* snapshot = interval.life->find(Subject::optimizer_state, moment);
      return snapshot != nullptr ? snapshot->values() : Fingerprinted{};
    };
    const std::array sides{values_of(one_), values_of(other_)};
    const std::string suffix = " of " + catalog_[onset_.parameter].value;
    for (std::size_t side = 0; side < 2; ++side) {
      for (const auto& [name, value] : sides[side]) {
        const auto rival = sides[1 - side].find(name);
        // At the end, a rank may have dropped its optimizer, or never held this share of it.
        const bool differs =
            rival == sides[1 - side].end() ? !moment.is_final : rival->second != value;
        if (differs && catalog_[name].value.ends_with(suffix)) return catalog_[name].value;
      }
    }
    return "";
  }

  const Catalog& catalog_;
  const Onset& onset_;
  const Interval& one_;
  const Interval& other_;
  std::size_t shared_;
};

}  // namespace

Interval::Interval(const Catalog& catalog, const ReplicaLife& replica, const Onset& onset)
    : life(&replica) {
  const SampleSet* agreed = onset.agreed ? life->find(Subject::parameters, *onset.agreed) : nullptr;
  begin = agreed != nullptr ? agreed->index : life->wrapped;
  end = life->find(Subject::parameters, onset.differed)->index;
  const bool is_reduced = is_in_reducer(catalog, *life, onset.parameter);
  const std::vector<EventIndex>& steps = steps_on(*life, onset.parameter);
  const auto& samples = life->of(Subject::parameters);
  is_held = std::any_of(samples.begin(), samples.end(), [&](const auto& entry) {
    return !entry.first.is_final && entry.second.value_of(onset.parameter);
  });
  const std::size_t before = std::lower_bound(steps.begin(), steps.end(), begin) - steps.begin();
  for (std::size_t at = before > 0 ? before - 1 : 0; at < steps.size() && steps[at] < end; ++at) {
    const bool is_previous = at < before;
    Update update = study(*life, at == 0 ? life->wrapped : steps[at - 1], steps[at], at + 1);
    // Optimizers that take turns share the model's count of omitted steps.
    const History& history = life->history();
    update.number += (update.step != nullptr
                          ? history.omitted_before(steps[at], Counted::optimizer_steps, life->model)
                          : history.omitted_before(steps[at], Counted::backward_passes)) /
                     ((life->steps.size() + steps.size() / 2) / steps.size());
    if (!is_previous && !is_reduced) update.reduction = Update::Reduction::excluded;
    if (is_previous) {
      previous = update;
    } else {
      updates.push_back(update);
    }
  }
  std::size_t loadings = 0;
  for (EventIndex at = begin; at < end; ++at) {
    const Event& event = life->history().at(at);
    const auto* loaded = event.as<WeightsLoaded>();
    const auto* changed = event.as<ModelChanged>();
    if (loaded != nullptr && loaded->model == life->model && !loaded->stack) {
      may_be_written = true;
    } else if (loaded != nullptr && loaded->model == life->model) {
      loading = loaded;
      ++loadings;
    }
    if (!updates.empty() && at <= updates.back().index) continue;
    is_disturbed |= (loaded && loaded == loading) || (changed && changed->model == life->model);
    has_late_backward |= event.as<BackwardBegin>() != nullptr;
  }
  if (loadings % 2 == 0) loading = nullptr;  // weights are swapped in for validation, and back
}

const Interval::Settings& Interval::settings_at(const Update& update) const {
  SettingsCursor& cursor = life->settings_cursor;
  const std::vector<EventIndex>& all = life->settings;
  if (cursor.read > 0 && all[cursor.read - 1] > update.index) cursor = {};
  for (; cursor.read < all.size() && all[cursor.read] < update.index; ++cursor.read) {
    const auto* event = life->history().at(all[cursor.read]).as<OptimizerSettings>();
    for (const Setting& change : event->changes) {
      cursor.by_optimizer[event->optimizer][change.name] = {change.value, event->stack,
                                                            all[cursor.read]};
    }
  }
  return cursor.by_optimizer[update.step != nullptr ? update.step->optimizer : 0];
}

SettingValue Interval::setting_at(const Update& update, const std::string& name) const {
  const Settings& settings = settings_at(update);
  const auto found = settings.find(name);
  return found == settings.end() ? SettingValue{} : found->second;
}

DriftCause find_drift_cause(const Catalog& catalog, const Onset& onset, const Interval& one,
                            const Interval& other) {
  return CauseFinder(catalog, onset, one, other).find();
}

}  // namespace ranktape
