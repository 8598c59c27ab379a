// A wrapped model that is moved or converted, and then used.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "check/blame.hpp"
#include "check/detectors.hpp"
#include "check/numbers.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kFactsMax = 6;

struct Alteration {
  Ref<Text> name;
  const Tensor* before;
  const Tensor* after;
};

// The first forward pass of a model whose parameters are not as they were wrapped.
struct AlteredUse {
  std::int32_t rank = 0;
  const History* history = nullptr;
  EventIndex change = 0;
  EventIndex input = 0;
  std::size_t forward = 0;  // of this model, from 1
  std::vector<Alteration> alterations;
  bool was_undone = false;  // before that pass
};

struct ModelLife {
  const History* history = nullptr;
  const ModelWrapped* wrapped = nullptr;
  std::size_t forwards = 0;
  std::optional<AlteredUse> use;
  std::optional<AlteredUse> round_trip;
};

// Buffers are left out: caches and statistics are replaced all the time.
std::vector<Alteration> alterations_between(const Catalog& catalog, Ref<Layout> from,
                                            Ref<Layout> to) {
  std::map<Ref<Text>, const Tensor*> originals;
  for (const LayoutEntry& entry : catalog[from].entries) {
    if (!entry.is_buffer) originals[entry.name] = &catalog[entry.tensor];
  }
  std::vector<Alteration> alterations;
  for (const LayoutEntry& entry : catalog[to].entries) {
    const auto original = originals.find(entry.name);
    if (original == originals.end()) continue;
    const Tensor& before = *original->second;
    const Tensor& after = catalog[entry.tensor];
    if (before.device != after.device || before.type != after.type || before.shape != after.shape) {
      alterations.push_back({entry.name, &before, &after});
    }
  }
  return alterations;
}

std::vector<ModelLife> lives_of(const Catalog& catalog, const History& history) {
  std::vector<ModelLife> lives;
  std::map<std::uint32_t, std::size_t> by_number;
  std::map<std::uint32_t, std::vector<EventIndex>> unused_changes;
  for (EventIndex index = 0; index < history.size(); ++index) {
    const Event& event = history.at(index);
    if (const auto* wrapped = event.as<ModelWrapped>()) {
      by_number[wrapped->model] = lives.size();
      lives.push_back({&history, wrapped});
    } else if (const auto* omitted = event.as<Omitted>()) {
      for (const Tally& each : omitted->tallies) {
        if (each.what != Counted::forward_passes || !by_number.contains(each.id)) continue;
        lives[by_number[each.id]].forwards += each.count;
        unused_changes.erase(each.id);
      }
    } else if (const auto* changed = event.as<ModelChanged>()) {
      unused_changes[changed->model].push_back(index);
    } else if (const auto* input = event.as<ModelInput>();
               input && by_number.contains(input->model)) {
      ModelLife& life = lives[by_number[input->model]];
      ++life.forwards;
      const auto changes = unused_changes.extract(input->model);
      if (!changes || life.use) continue;
      const auto use_after = [&](EventIndex change) -> std::optional<AlteredUse> {
        AlteredUse use{history.rank(),
                       &history,
                       change,
                       index,
                       life.forwards,
                       alterations_between(catalog, life.wrapped->layout,
                                           history.at(change).as<ModelChanged>()->layout),
                       change != changes.mapped().back()};
        return use.alterations.empty() ? std::nullopt : std::optional(std::move(use));
      };
      life.use = use_after(changes.mapped().back());
      for (const EventIndex change : changes.mapped()) {
        if (!life.use && !life.round_trip) life.round_trip = use_after(change);
      }
    }
  }
  return lives;
}

// The exception that this very pass ended in, if it is about what changed.
const Exception* failure_of(const Catalog& catalog, const AlteredUse& use) {
  const History& history = *use.history;
  if (!history.exception ||
      history.input_before(*history.exception) != history.at(use.input).as<ModelInput>()) {
    return nullptr;
  }
  const auto* raised = history.at(*history.exception).as<Exception>();
  std::string message = catalog[raised->message].value;
  for (char& c : message) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const Alteration& first = use.alterations.front();
  const auto mentions = [&](const char* word) { return message.find(word) != std::string::npos; };
  const bool is_related =
      (first.before->device != first.after->device && (mentions("device") || mentions("cuda"))) ||
      (first.before->type != first.after->type && mentions("type")) ||
      (first.before->shape != first.after->shape && (mentions("shape") || mentions("size")));
  return is_related && !raised->is_communication ? raised : nullptr;
}

std::string verb_of(const Alteration& alteration) {
  const Tensor& before = *alteration.before;
  const Tensor& after = *alteration.after;
  if (before.device != after.device)
    return fmt::format("moved from {} to {}", before.device, after.device);
  if (before.type != after.type) {
    return fmt::format("converted from {} to {}", name_of(before.type), name_of(after.type));
  }
  return fmt::format("resized from {} to {}", bracketed(before.shape), bracketed(after.shape));
}

void report(const Evidence& evidence, const std::vector<AlteredUse>& uses, const Ranks& unchanged,
            const std::string& wrapper, Diagnosis& diagnosis) {
  const Catalog& catalog = evidence.catalog;
  Candidate& candidate = diagnosis.add("model-changed");
  Finding& finding = candidate.finding;
  finding.is_settled = false;  // an exception is likely to follow, and belongs in the report
  const AlteredUse& first = uses.front();
  for (const AlteredUse& use : uses) {
    const History& history = *use.history;
    finding.culprits.push_back(use.rank);
    candidate.begins_at(history, use.change);
    add_site(finding, evidence, history, use.rank, history.at(use.change).as<ModelChanged>()->stack,
             "the parameters are " + verb_of(use.alterations.front()), true);
  }
  for (const AlteredUse& use : uses) {
    const auto* input = use.history->at(use.input).as<ModelInput>();
    add_site(finding, evidence, *use.history, use.rank, input->stack,
             input->tensors.empty() ? "the next forward pass"
                                    : "then run on " + describe(catalog[input->tensors.front()]),
             false);
  }
  finding.culprits = sorted(std::move(finding.culprits));
  finding.message = fmt::format("the live model was {}{} on {}", verb_of(first.alterations.front()),
                                first.was_undone ? " and back" : "", name_ranks(finding.culprits));
  finding.context = fmt::format("{}, before forward pass #{}; {} changed", wrapper, first.forward,
                                count_of(first.alterations.size(), "parameter"));
  finding.columns = {
      "parameter", "when wrapped",
      fmt::format("{}, on rank {}", first.was_undone ? "meanwhile" : "now", first.rank)};
  for (const Alteration& alteration : first.alterations) {
    if (finding.facts.size() == kFactsMax) break;
    const std::string& name = catalog[alteration.name].value;
    const std::string before = describe(*alteration.before);
    const std::string after = describe(*alteration.after);
    finding.facts.push_back(
        {{name, before, after}, fmt::format("{} was {} and became {}", name, before, after)});
  }
  if (!unchanged.empty()) {
    finding.notes.push_back(
        fmt::format("{} ran that pass with the model as it was wrapped", name_ranks(unchanged)));
  }
  if (first.was_undone) {
    finding.notes.push_back(fmt::format(
        "the round trip dropped DDP's gradient hooks: rank {} never reduced a gradient again",
        first.rank));
  } else if (const Exception* raised = failure_of(catalog, first)) {
    finding.notes.push_back(fmt::format("rank {} then failed with {}: {}", first.rank,
                                        catalog[raised->type].value,
                                        first_line(catalog[raised->message].value)));
  }
  finding.notes.emplace_back(
      ".to(), .cpu(), .cuda() and .half() change a module in place, and "
      "the wrapper stays bound to the parameters as they were");
  finding.help = {
      {"to save a checkpoint, leave the model alone and convert copies of its tensors, "
       "as in {k: v.cpu() for k, v in model.module.state_dict().items()}"}};
}

// The first forward pass from `pass` on whose gradients the rank reduced, counting the passes of
// all its models.
std::optional<std::size_t> next_reduced_pass(const Catalog& catalog, const History& history,
                                             std::size_t pass) {
  for (const Span& span : history.spans) {
    if (span.forwards >= pass && purpose_of(catalog, span.stack) == Purpose::gradient_reduction) {
      return span.forwards;
    }
  }
  return std::nullopt;
}

// A change of device or dtype gives each parameter a new gradient accumulator, without DDP's hook,
// even if it is undone. Returns the peers that reduced gradients where this rank went by.
Ranks witnesses_of_lost_hooks(const Catalog& catalog, const AlteredUse& trip,
                              const std::vector<ModelLife>& replicas) {
  const History& history = *trip.history;
  const std::size_t pass = forward_passes_before(history, trip.input + 1);
  if (next_reduced_pass(catalog, history, pass)) return {};
  Ranks witnesses;
  for (const ModelLife& peer : replicas) {
    const auto reduced = next_reduced_pass(catalog, *peer.history, pass);
    if (reduced &&
        (forward_passes_before(history, history.size()) > *reduced || history.exit_status == 0)) {
      witnesses.push_back(peer.history->rank());
    }
  }
  return sorted(std::move(witnesses));
}

// It is a fault if the pass fails for it, or if peers train the same step without the change.
void judge(const Evidence& evidence, const std::vector<ModelLife>& replicas, Diagnosis& diagnosis) {
  std::vector<AlteredUse> faulty;
  Ranks unchanged;
  for (const ModelLife& life : replicas) {
    if (life.round_trip) {
      Ranks witnesses = witnesses_of_lost_hooks(evidence.catalog, *life.round_trip, replicas);
      if (!witnesses.empty()) {
        if (faulty.empty()) unchanged = std::move(witnesses);
        faulty.push_back(*life.round_trip);
        continue;
      }
    }
    if (!life.use) continue;
    Ranks witnesses;
    for (const ModelLife& peer : replicas) {
      const std::size_t forward = life.use->forward;
      if (peer.forwards >= forward && (!peer.use || peer.use->forward > forward)) {
        witnesses.push_back(peer.history->rank());
      }
    }
    const bool trains = life.history->at(life.use->input).as<ModelInput>()->is_grad_enabled;
    if ((trains && !witnesses.empty()) || failure_of(evidence.catalog, *life.use) != nullptr) {
      if (faulty.empty()) unchanged = sorted(std::move(witnesses));
      faulty.push_back(*life.use);
    }
  }
  if (faulty.empty()) return;
  report(evidence, faulty, unchanged, evidence.catalog[replicas.front().wrapped->wrapper].value,
         diagnosis);
}

}  // namespace

void find_changed_models(const Evidence& evidence, Diagnosis& diagnosis) {
  // The n-th models that ranks wrap on one group are replicas of each other.
  std::map<std::pair<const Group*, std::size_t>, std::size_t> indexes;
  std::vector<std::vector<ModelLife>> models;
  for (const History& history : evidence.histories) {
    std::map<const Group*, std::size_t> counts;
    for (ModelLife& life : lives_of(evidence.catalog, history)) {
      const Group* group = evidence.groups.find(history.id, life.wrapped->group);
      const std::size_t index =
          group == nullptr
              ? models.size()
              : indexes.try_emplace({group, counts[group]++}, models.size()).first->second;
      models.resize(std::max(models.size(), index + 1));
      models[index].push_back(std::move(life));
    }
  }
  for (const std::vector<ModelLife>& replicas : models) judge(evidence, replicas, diagnosis);
}

}  // namespace ranktape
