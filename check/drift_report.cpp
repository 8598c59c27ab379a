#include "check/drift_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "check/numbers.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

using Kind = DriftCause::Kind;
using Reduction = Update::Reduction;

class DriftWriter {
 public:
  DriftWriter(const Evidence& evidence, const Drift& drift, Candidate& candidate)
      : evidence_(evidence), drift_(drift), cause_(drift.cause), finding_(candidate.finding) {
    for (const auto& faction : drift.factions) {
      for (const DriftedRank& each : faction.items) {
        ranks_.push_back(each);
        candidate.begins_at(each.interval.life->history(), each.interval.end);
      }
    }
    std::sort(ranks_.begin(), ranks_.end(),
              [](const auto& one, const auto& other) { return one.rank < other.rank; });
  }

  void write() {
    const std::size_t unheard = drift_.group->members.size() - ranks_.size();
    finding_.culprits = outvoted(drift_.factions, unheard);
    finding_.may_mend = cause_.may_mend();
    finding_.is_settled = unheard == 0 && !finding_.may_mend;
    describe_difference();
    const std::string why = explain();
    if (cause_.kind == Kind::not_reduced || cause_.kind == Kind::unknown) {
      finding_.help.push_back({"if the replicas are meant to differ, pass --no-fingerprints"});
    }
    finding_.message = fmt::format("{}{}{}", when(), why.empty() ? "" : ": ", why);
    for (const DriftedRank& each : ranks_) {
      const Update* update = update_of(each);
      if (update == nullptr) continue;
      add(each, update->step ? update->step->stack : backward_of(*update),
          update->step ? "the optimizer's step" : "the backward pass", finding_.sites.empty());
    }
    if (!finding_.culprits.empty()) {
      std::stable_partition(finding_.sites.begin(), finding_.sites.end(), [&](const Site& site) {
        return site.is_primary && std::binary_search(finding_.culprits.begin(),
                                                     finding_.culprits.end(), site.ranks.front());
      });
    }
  }

 private:
  static Ref<Stack> backward_of(const Update& update) {
    return update.backward != nullptr ? update.backward->stack : Ref<Stack>{};
  }

  const Update* update_of(const DriftedRank& each) const {
    const std::vector<Update>& updates = each.interval.updates;
    if (updates.empty()) return each.interval.previous ? &*each.interval.previous : nullptr;
    return &updates[std::min(cause_.update.value_or(updates.size()), updates.size() - 1)];
  }

  void add(const DriftedRank& each, Ref<Stack> stack, std::string label, bool is_primary) {
    add_site(finding_, evidence_, each.interval.life->history(), each.rank, stack, std::move(label),
             is_primary);
  }

  template <class Test>
  Ranks ranks_where(const Test& test) const {
    Ranks ranks;
    for (const DriftedRank& each : ranks_) {
      if (test(each)) ranks.push_back(each.rank);
    }
    return ranks;
  }

  // What the tapes show a rank to have done counts for more than a vote on its values, unless it
  // holds the same values as a rank that did not do it.
  void blame(Ranks ranks) {
    for (const auto& faction : drift_.factions) {
      const std::size_t count = std::count_if(
          faction.ranks.begin(), faction.ranks.end(),
          [&](std::int32_t rank) { return std::binary_search(ranks.begin(), ranks.end(), rank); });
      if (count != 0 && count != faction.ranks.size()) return;
    }
    finding_.culprits = ranks.size() < drift_.group->members.size() ? std::move(ranks) : Ranks{};
  }

  std::string when() const {
    const Interval* longest = &ranks_.front().interval;
    for (const DriftedRank& each : ranks_) {
      if (each.interval.updates.size() > longest->updates.size()) longest = &each.interval;
    }
    const std::vector<Update>& updates = longest->updates;
    if (omits_between(longest->life->history(), longest->begin, longest->end)) {
      return "the replicas drifted apart, in steps that the trace no longer holds";
    }
    if (updates.empty())
      return drift_.onset.agreed ? "the replicas drifted apart between steps"
                                 : "the replicas differ before their first step";
    const std::string_view noun = updates.front().step ? "optimizer step" : "backward pass";
    if (cause_.update || updates.size() == 1) {
      const bool is_in_step = cause_.update || cause_.kind == Kind::steps_differ;
      return fmt::format("the replicas drifted apart {} {} #{}", is_in_step ? "at" : "after", noun,
                         updates[cause_.update.value_or(0)].number);
    }
    return fmt::format("the replicas drifted apart between {} #{} and #{}", noun,
                       updates.front().number, updates.back().number);
  }

  void describe_difference() {
    const Catalog& catalog = evidence_.catalog;
    const ReplicaLife& life = *ranks_.front().interval.life;
    const Event& made = life.history().at(life.wrapped);
    const Ref<Text> wrapper = made.as<ModelWrapped>() ? made.as<ModelWrapped>()->wrapper
                                                      : made.as<ModelSharded>()->wrapper;
    finding_.context = fmt::format("{} on {}", catalog[wrapper].value, drift_.group->label());
    if (drift_.onset.differed.is_final) finding_.context += "; seen when training ended";

    finding_.notes.push_back(fmt::format("{} of {} {}: {}", drift_.parameters.size(),
                                         count_of(drift_.compared, "parameter"),
                                         drift_.parameters.size() == 1 ? "differs" : "differ",
                                         name_some(catalog, drift_.parameters)));
    if (drift_.factions.size() == ranks_.size() && ranks_.size() > 2) {
      finding_.notes.emplace_back("each rank has values of its own");
    } else if (drift_.factions.size() <= 3) {
      finding_.notes.push_back(name_factions(drift_.factions) + " hold different values");
    } else {
      finding_.notes.push_back(
          fmt::format("{} agree, and the others hold {} different sets of values",
                      name_ranks(drift_.factions[0].ranks), drift_.factions.size() - 1));
    }
  }

  std::string explain() {
    switch (cause_.kind) {
      case Kind::from_the_start: return explain_start();
      case Kind::not_reduced: return explain_local_gradients();
      case Kind::gradients_changed: return explain_changed_gradients();
      case Kind::steps_differ: return explain_step_counts();
      case Kind::settings_differ: return explain_setting();
      case Kind::state_differs: return explain_state();
      case Kind::loaded: return explain_loading();
      default: break;
    }
    const bool is_exact = ranks_.front().interval.updates.size() <= 1;
    finding_.notes.emplace_back(
        is_exact
            ? "the tapes show no difference in that step's gradients, settings or state"
            : "the steps between two samples are not fingerprinted, and the tapes show no cause");
    finding_.help = {
        {"look for code that writes to these parameters outside the optimizer, or for "
         "an optimizer that draws random numbers: it must do the same on every rank"}};
    return is_exact ? "parameters were changed on their own" : "";
  }

  // The first change to the model that made the onset's parameter a trained one.
  Ref<Stack> late_change_of(const DriftedRank& each) const {
    const ReplicaLife& life = *each.interval.life;
    for (EventIndex at = life.wrapped; at < each.interval.end; ++at) {
      const auto* changed = life.history().at(at).as<ModelChanged>();
      if (changed == nullptr || changed->model != life.model) continue;
      for (const LayoutEntry& entry : evidence_.catalog[changed->layout].entries) {
        if (entry.name == drift_.onset.parameter && entry.requires_grad) return changed->stack;
      }
    }
    return {};
  }

  std::string explain_start() {
    for (const DriftedRank& each : ranks_) {
      std::visit(
          [&](const auto& event) {
            if constexpr (requires { event.wrapper; }) {
              add(each, event.stack, "the model is wrapped here", true);
            }
          },
          each.interval.life->history().at(each.interval.life->wrapped).body);
    }
    const ReplicaLife& life = *ranks_.front().interval.life;
    finding_.help = {
        {life.history().at(life.wrapped).as<ModelWrapped>() != nullptr
             ? "initialise the model before wrapping it, and leave init_sync on: DDP copies rank "
               "0's weights only then; or look for a forward pass that writes to them, as "
               "Embedding's max_norm does"
             : "nothing copies one rank's weights to its replicas here: seed every rank alike "
               "before building the model, or broadcast the weights"}};
    return "they did not start equal";
  }

  std::string explain_local_gradients() {
    const auto is_local = [&](const DriftedRank& each) {
      return *cause_.update < each.interval.updates.size() &&
             update_of(each)->reduction != Reduction::done;
    };
    const Ranks local = ranks_where(is_local);
    blame(local);
    for (const DriftedRank& each : ranks_) {
      if (!is_local(each)) continue;
      const Update& update = *update_of(each);
      if (update.reduction == Reduction::turned_off) {
        add(each, update.forward->stack, "this forward pass ran under no_sync", true);
      }
      if (update.reduction == Reduction::excluded) {
        add(each, late_change_of(each), "the parameters change here, after wrapping", true);
      }
      add(each, backward_of(update), "this backward pass does not reduce their gradients",
          update.reduction != Reduction::turned_off);
    }
    const Update& update = *update_of(*std::find_if(ranks_.begin(), ranks_.end(), is_local));
    const std::string who =
        local.size() == drift_.group->members.size() ? "every rank" : name_ranks(local);
    if (update.reduction == Reduction::excluded) {
      finding_.notes.emplace_back(
          "they were frozen, or not there, when the model was wrapped, and DDP reduces only the "
          "parameters that were trained then");
      finding_.help = {
          {"wrap the model again after unfreezing or adding parameters; or wrap it with all of "
           "them trained, and find_unused_parameters=True"}};
      return "gradients were never reduced";
    }
    if (update.reduction == Reduction::bypassed) {
      finding_.notes.push_back(fmt::format(
          "on {}, no forward pass went through the wrapper before this step, and DDP reduces only "
          "the gradients of its own forward passes",
          who));
      finding_.help = {
          {"train by calling the wrapper, and not model.module, one of its methods or "
           "the model as it was before wrapping"}};
      const std::optional<Update>& previous = ranks_.front().interval.previous;
      if (previous && previous->step && update.step &&
          previous->step->optimizer != update.step->optimizer) {
        finding_.severity = Severity::warning;
        finding_.notes.emplace_back(
            "a new optimizer took this step, so each rank may be meant to adapt by itself");
      }
    } else if (update.reduction == Reduction::turned_off) {
      finding_.notes.push_back(
          fmt::format("on {}, the last forward pass before this step ran under no_sync", who));
      finding_.help = {
          {"run the last micro-batch before each step outside no_sync, on every rank; "
           "also the last one of an epoch"}};
    } else if (update.backward == nullptr) {
      finding_.notes.push_back(fmt::format(
          "on {}, no backward pass came before this step, and DDP does not see torch.autograd.grad",
          who));
      finding_.help = {{"call backward, or all_reduce these gradients before the step"}};
    } else {
      finding_.notes.push_back(fmt::format(
          "on {}, the last backward pass before this step used no collective of this group", who));
      finding_.help = {
          {"add all losses up and call backward once for each forward pass, or "
           "all_reduce these gradients before the step"}};
    }
    if (update.reduced_count == 0) return "gradients were never reduced";
    return "gradients were reduced, but a later backward pass added local ones that never were";
  }

  std::string explain_changed_gradients() {
    const auto wrapping_of = [&](const DriftedRank& each) {
      const auto* wrapped =
          each.interval.life->history().at(each.interval.life->wrapped).as<ModelWrapped>();
      return wrapped != nullptr ? wrapped->stack : Ref<Stack>{};
    };
    const auto forward_of = [&](const DriftedRank& each) {
      const Update* update = update_of(each);
      return update != nullptr && update->forward != nullptr ? update->forward->stack
                                                             : Ref<Stack>{};
    };
    const DriftedRank& one = drift_.factions[0].first();
    const DriftedRank& other = drift_.factions[1].first();
    const auto differs = [&](const auto& stack_of) {
      return user_path(evidence_.catalog, stack_of(one)) !=
             user_path(evidence_.catalog, stack_of(other));
    };
    if (differs(wrapping_of) || differs(forward_of)) {
      for (const DriftedRank& each : ranks_) {
        add(each, differs(wrapping_of) ? wrapping_of(each) : forward_of(each), "this model", false);
      }
      finding_.notes.emplace_back(
          "the ranks wrapped or ran this model from different lines; models pair up by the "
          "order of wrapping, and reductions by theirs, so two models may have been mixed up");
    }
    for (const DriftedRank& each : ranks_) {
      if (const Update* update = update_of(each)) {
        add(each, backward_of(*update), "the gradients are reduced here", true);
      }
    }
    finding_.notes.emplace_back("their fingerprints differ when the optimizer's step begins");
    finding_.help = {
        {"between backward and the step, treat the gradients alike on every rank: "
         "look for clipping, scaling, masking or noise that depends on local data"}};
    return "gradients were reduced, but then changed";
  }

  std::string explain_step_counts() {
    const auto factions = factions_of(ranks_, [](const auto& one, const auto& other) {
      return one.interval.updates.size() == other.interval.updates.size();
    });
    finding_.columns = {"ranks", "steps since the last equal sample"};
    std::size_t most = 0;
    for (const auto& faction : factions) {
      const std::size_t count = faction.first().interval.updates.size();
      most = std::max(most, count);
      finding_.facts.push_back({{rank_list(faction.ranks), std::to_string(count)},
                                fmt::format("{} took {} since the last equal sample",
                                            name_ranks(faction.ranks), count_of(count, "step"))});
    }
    const Ranks behind =
        ranks_where([&](const DriftedRank& each) { return each.interval.updates.size() < most; });
    const Ranks repeaters = ranks_where([&](const DriftedRank& each) {
      const std::vector<Update>& updates = each.interval.updates;
      return updates.size() == most &&
             std::any_of(updates.begin(), updates.end(),
                         [](const Update& update) { return update.backward_count == 0; });
    });
    if (!repeaters.empty()) {
      blame(repeaters);
      for (const DriftedRank& each : ranks_) {
        for (const Update& update : each.interval.updates) {
          if (update.backward_count == 0) add(each, update.step->stack, "the extra step", true);
        }
      }
      finding_.help = {{"take each step once, on every rank"}};
      return fmt::format("{} took an extra step, with no backward pass before it",
                         name_ranks(repeaters));
    }
    // Where every backward pass has had its step, the rank that leaves one out is the odd one.
    const std::optional<Update>& previous = ranks_.front().interval.previous;
    if (previous && previous->backward_count == 1) blame(behind);
    for (const DriftedRank& each : ranks_) {
      if (const Update* update = update_of(each)) {
        add(each, backward_of(*update), "the gradients are reduced here", false);
      }
    }
    finding_.help = {
        {"let all ranks skip a step together: all_reduce the reason, or decide by the "
         "reduced gradients and not by the local loss"}};
    return finding_.culprits == behind
               ? fmt::format("{} skipped a step that the others took", name_ranks(behind))
               : "the ranks took different numbers of steps";
  }

  // The rest of a mesh steps alike too, and can settle a tie within one group.
  template <class Side>
  void consult_other_groups(const Side& one, const Side& other) {
    const Update& update = *update_of(*one.first().drifted);
    std::map<std::string, std::size_t> votes;
    for (const History& history : evidence_.histories) {
      std::size_t steps = 0;
      std::string value;
      for (const EventIndex index : history.training) {
        const auto* step = history.at(index).template as<OptimizerStep>();
        const auto* settings = history.at(index).template as<OptimizerSettings>();
        if (step && step->optimizer == update.step->optimizer && ++steps == update.number)
          ++votes[value];
        if (settings == nullptr || settings->optimizer != update.step->optimizer) continue;
        for (const Setting& change : settings->changes) {
          if (change.name == cause_.detail) value = change.value;
        }
      }
    }
    for (const auto& [usual, odd] : {std::pair(&one, &other), std::pair(&other, &one)}) {
      if (2 * votes[usual->first().value.text] > evidence_.histories.size() &&
          evidence_.histories.size() > ranks_.size()) {
        finding_.culprits = odd->ranks;
        finding_.notes.push_back("most ranks of the job have the value of " +
                                 name_ranks(usual->ranks));
      }
    }
  }

  std::string explain_setting() {
    struct Holder {
      std::int32_t rank;
      const DriftedRank* drifted;
      SettingValue value;
    };
    std::vector<Holder> holders;
    for (const DriftedRank& each : ranks_) {
      if (const Update* update = update_of(each)) {
        holders.push_back({each.rank, &each, each.interval.setting_at(*update, cause_.detail)});
      }
    }
    const auto factions = factions_of(holders, [](const Holder& one, const Holder& other) {
      return one.value.text == other.value.text;
    });
    finding_.columns = {"ranks", cause_.detail};
    for (const auto& faction : factions) {
      const std::string text = first_line(faction.first().value.text);
      finding_.facts.push_back(
          {{rank_list(faction.ranks), text},
           fmt::format("{}: {} is {}", name_ranks(faction.ranks), cause_.detail, text)});
      for (const Holder& holder : faction.items) {
        add(*holder.drifted, holder.value.stack, fmt::format("{} is set here", cause_.detail),
            true);
      }
    }
    if (finding_.culprits.empty() && factions.size() == 2) {
      consult_other_groups(factions[0], factions[1]);
    }
    const bool is_rate = cause_.detail == "lr" || cause_.detail.starts_with("lr of ");
    finding_.help = {{is_rate ? "give every rank the same learning rate: step the scheduler on all "
                                "of them, and all_reduce any metric or count that it depends on"
                              : "build and adjust the optimizer alike on every rank"}};
    if (cause_.detail == "optimizer") return "the ranks use different optimizers";
    if (cause_.detail == kCountSetting) return "the ranks' optimizers hold different parameters";
    return fmt::format("the optimizer's {} differs between ranks",
                       is_rate ? "learning rate" : "setting '" + cause_.detail + "'");
  }

  std::string explain_state() {
    const Ranks loaders = ranks_where([&](const DriftedRank& each) {
      const Update* update = update_of(each);
      const Ref<Stack> stack =
          update ? each.interval.setting_at(*update, kLoadedSetting).stack : Ref<Stack>{};
      add(each, stack, "the optimizer's state is loaded here", true);
      return static_cast<bool>(stack);
    });
    if (!loaders.empty() && loaders.size() < ranks_.size()) {
      blame(loaders);
      finding_.notes.push_back(
          fmt::format("only {} loaded the optimizer's state", name_ranks(loaders)));
    }
    finding_.notes.push_back(
        fmt::format("the optimizer's {} differs, or some ranks lack it", cause_.detail));
    finding_.help = {
        {"load or reset the optimizer on every rank alike: DDP copies parameters, but "
         "never the optimizer's state, and neither does Join"}};
    return "the optimizer's state differs between ranks";
  }

  std::string explain_loading() {
    const Ranks loaders = ranks_where([&](const DriftedRank& each) {
      const WeightsLoaded* loading = each.interval.loading;
      if (loading != nullptr) add(each, loading->stack, "weights are loaded here", true);
      return loading != nullptr;
    });
    finding_.help = {
        {"load the same weights on every rank, or load them before wrapping: DDP "
         "copies rank 0's weights only when it is constructed"}};
    if (loaders.size() == ranks_.size()) return "the ranks loaded different weights";
    blame(loaders);
    return fmt::format("only {} loaded weights", name_ranks(loaders));
  }

  const Evidence& evidence_;
  const Drift& drift_;
  const DriftCause& cause_;
  Finding& finding_;
  std::vector<DriftedRank> ranks_;
};

}  // namespace

void report_drift(const Evidence& evidence, const Drift& drift, Diagnosis& diagnosis) {
  DriftWriter(evidence, drift, diagnosis.add("replica-drift")).write();
}

}  // namespace ranktape
