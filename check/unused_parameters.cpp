// Trained parameters that got no gradient, where the wrapper needs one or other ranks have one.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/blame.hpp"
#include "check/detectors.hpp"
#include "check/numbers.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

struct Omission {
  std::int32_t rank = 0;
  const History* history = nullptr;
  EventIndex index = 0;
  std::vector<Ref<Text>> parameters;
};

Candidate& report(const Evidence& evidence, const Group& group,
                  const std::vector<Omission>& omissions, Diagnosis& diagnosis) {
  const Catalog& catalog = evidence.catalog;
  Candidate& candidate = diagnosis.add("unused-parameters");
  Finding& finding = candidate.finding;
  finding.is_settled = false;
  const auto factions = factions_of(omissions, [](const Omission& one, const Omission& other) {
    return one.parameters == other.parameters;
  });
  finding.columns = {"ranks", "got no gradient"};
  for (const auto& faction : factions) {
    const std::string names = name_some(catalog, faction.first().parameters);
    finding.facts.push_back(
        {{rank_list(faction.ranks), names},
         fmt::format("{}: no gradient for {}", name_ranks(faction.ranks), names)});
  }
  for (const Omission& each : omissions) {
    const History& history = *each.history;
    finding.culprits.push_back(each.rank);
    candidate.begins_at(history, each.index);
    const ModelInput* input = history.latest<ModelInput>(each.index);
    const BackwardBegin* backward = history.latest<BackwardBegin>(each.index);
    if (input != nullptr) {
      add_site(finding, evidence, history, each.rank, input->stack,
               "the loss of this forward pass does not depend on them", true);
    }
    if (backward != nullptr) {
      add_site(finding, evidence, history, each.rank, backward->stack,
               "so this gives them no gradient", input == nullptr);
    }
  }
  finding.culprits = sorted(std::move(finding.culprits));
  const Omission& first = omissions.front();
  const std::uint64_t pass = forward_passes_before(*first.history, first.index);
  finding.context = group.label() + (pass > 0 ? fmt::format(", forward pass #{}", pass) : "");
  finding.message =
      factions.size() > 1
          ? fmt::format("different parameters got no gradient on {}", name_factions(factions))
          : fmt::format("{} got no gradient on {}", name_some(catalog, first.parameters, 2),
                        finding.culprits.size() == group.members.size() && omissions.size() > 1
                            ? "any rank"
                            : name_ranks(finding.culprits));
  return candidate;
}

// DDP can wait for a later backward pass, but not across a forward pass or a step.
std::optional<Omission> first_unmet_wait(const Evidence& evidence, const Group& group,
                                         const Group::Member& member) {
  const History& history = *member.history;
  std::map<std::uint32_t, Omission> open;  // by model
  for (const EventIndex index : history.training) {
    const Event& event = history.at(index);
    const auto* missing = event.as<GradientsMissing>();
    const auto* input = event.as<ModelInput>();
    const auto* step = event.as<OptimizerStep>();
    if (missing && !missing->is_left_out &&
        evidence.groups.find(history.id, missing->group) == &group) {
      open.erase(missing->model);
      if (!missing->parameters) continue;
      open[missing->model] = {history.rank(), &history, index,
                              evidence.catalog[missing->parameters].names};
    } else if ((input && input->is_grad_enabled) || step) {
      const auto found = open.find(input ? input->model : step->model);
      if (found != open.end()) return found->second;
    }
  }
  if (open.empty()) return std::nullopt;
  // A last pass, made only to look at some gradients, harms nobody unless a peer reduces the rest.
  const Omission& last = open.begin()->second;
  const std::size_t position = member.position_at(last.index);
  const bool has_moved_on = history.is_over || member.collectives.size() > position;
  const bool is_awaited =
      std::any_of(group.members.begin(), group.members.end(), [&](const Group::Member& peer) {
        const auto reduces = [&](const Group::Member& who) {
          return position < who.collectives.size() &&
                 purpose_of(evidence.catalog, who.collectives[position]->stack) ==
                     Purpose::gradient_reduction;
        };
        return reduces(peer) && !reduces(member);
      });
  return has_moved_on && is_awaited ? std::optional(last) : std::nullopt;
}

void find_unmet_waits(const Evidence& evidence, const Group& group, Diagnosis& diagnosis) {
  std::vector<Omission> omissions;
  for (const Group::Member& member : group.members) {
    if (member.history == nullptr) continue;
    if (auto omission = first_unmet_wait(evidence, group, member)) omissions.push_back(*omission);
  }
  if (omissions.empty()) return;
  Finding& finding = report(evidence, group, omissions, diagnosis).finding;
  finding.notes = {
      "DDP reduces a bucket only once all its parameters have a gradient, so these never were "
      "reduced; a rank that did use them waits, or pairs its bucket with another call"};
  const std::vector<Ref<Text>>& names = omissions.front().parameters;
  if (std::any_of(names.begin(), names.end(), [&](Ref<Text> name) {
        return evidence.catalog[name].value.ends_with(" (replaced)");
      })) {
    finding.help = {
        {"wrap the model again after replacing a layer: DDP waits for the old parameters, and does "
         "not reduce the new ones"}};
    return;
  }
  finding.help = {{"pass find_unused_parameters=True to DistributedDataParallel"},
                  {"or make the loss depend on every trained parameter, as by adding 0 * "
                   "output.sum(); freeze those that are never used before wrapping"}};
}

bool is_fsdp_reduction(const Catalog& catalog, const Span& span) {
  const std::vector<Ref<Frame>>& frames = catalog[span.stack].frames;
  return has_reduction(catalog[span.operation].signature.function) &&
         std::any_of(frames.begin(), frames.end(), [&](Ref<Frame> frame) {
           return catalog[frame].function.ends_with("post_backward");
         });
}

// FSDP reduces the gradients that there are, laid end to end, so ranks must lack the same ones.
void find_uneven_omissions(const Evidence& evidence, const Group& group, Diagnosis& diagnosis) {
  std::map<std::size_t, std::map<const Group::Member*, Omission>> by_position;
  for (const Group::Member& member : group.members) {
    if (member.history == nullptr) continue;
    for (const EventIndex index : member.history->training) {
      const auto* missing = member.history->at(index).as<GradientsMissing>();
      if (missing == nullptr || !missing->is_left_out ||
          evidence.groups.find(member.history->id, missing->group) != &group) {
        continue;
      }
      const Omission fresh{member.history->rank(), member.history, index};
      auto& names = by_position[member.position_at(index)]
                        .try_emplace(&member, fresh)
                        .first->second.parameters;
      const std::vector<Ref<Text>>& more = evidence.catalog[missing->parameters].names;
      names.insert(names.end(), more.begin(), more.end());
    }
  }
  for (auto& [position, known] : by_position) {
    // Only a rank that is reducing there shows that it has a gradient.
    std::vector<Omission> heard;
    std::map<Ref<Text>, std::size_t> counts;
    std::size_t reducers = 0;
    for (const Group::Member& member : group.members) {
      const bool is_reducing = position < member.collectives.size() &&
                               is_fsdp_reduction(evidence.catalog, *member.collectives[position]);
      reducers += is_reducing ? 1 : 0;
      if (!known.contains(&member)) continue;
      Omission& own = heard.emplace_back(known[&member]);
      std::set<Ref<Text>> seen;
      std::erase_if(own.parameters, [&](Ref<Text> name) { return !seen.insert(name).second; });
      for (const Ref<Text> name : own.parameters) counts[name] += is_reducing ? 1 : 0;
    }
    std::erase_if(heard, [&](Omission& each) {
      std::erase_if(each.parameters, [&](Ref<Text> name) { return counts[name] == reducers; });
      return each.parameters.empty();
    });
    if (heard.empty()) continue;
    Finding& finding = report(evidence, group, heard, diagnosis).finding;
    finding.notes = {
        "other ranks did use them; FSDP reduces only the gradients that a rank has, so the ranks' "
        "buffers differ, and the job hangs or mixes up different parameters' gradients"};
    finding.help = {
        {"make the loss depend on the same parameters on every rank, as by running an "
         "idle expert on an empty batch, or adding 0 * output.sum()"}};
    return;
  }
}

}  // namespace

void find_unused_parameters(const Evidence& evidence, Diagnosis& diagnosis) {
  for (const Group& group : evidence.groups.all()) {
    find_unmet_waits(evidence, group, diagnosis);
    find_uneven_omissions(evidence, group, diagnosis);
  }
}

}  // namespace ranktape
