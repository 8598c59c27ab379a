#include "check/mismatch_causes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "check/sites.hpp"

namespace ranktape {
namespace {

// A rank that waits for the caller, from the same line but on another group.
std::optional<CallView> partner_elsewhere(const Evidence& evidence, const CallView& call) {
  for (const Absence& absence : evidence.standstill.absences) {
    const std::vector<Party>& parties = absence.meeting.parties;
    const bool lacks_caller = std::any_of(parties.begin(), parties.end(), [&](const Party& party) {
      return !party.call && party.process == call.history->id;
    });
    for (const Party& party : parties) {
      if (!lacks_caller || !party.call) continue;
      const CallView other = evidence.view(party.call);
      if (other.group != nullptr && other.group != call.group && other.stack == call.stack)
        return other;
    }
  }
  return std::nullopt;
}

}  // namespace

void explain_wrong_group(const Evidence& evidence, const PairedCalls& paired,
                         const CallFactions& factions, Finding& finding) {
  for (const auto& faction : factions) {
    const CallView& call = faction.first();
    const auto partner = call.group != nullptr && faction.ranks.size() == 1
                             ? partner_elsewhere(evidence, call)
                             : std::nullopt;
    if (!partner) continue;
    finding.notes.push_back(
        fmt::format("rank {} waits for rank {} in the call from the same line, but on {}",
                    partner->rank, call.rank, partner->group->label()));
    finding.help = {{"pass the same group to this call on every rank that takes part"}};
    const std::size_t silent =
        paired.unheard.size() -
        std::count(paired.unheard.begin(), paired.unheard.end(), partner->rank);
    if (finding.culprits.empty() && outvoted(factions, silent) == faction.ranks)
      finding.culprits = faction.ranks;
  }
}

void explain_metrics(const CallFactions& factions, Finding& finding) {
  const auto is_metric = [](const Faction<CallView>& faction) {
    const Operation* operation = faction.first().operation;
    return operation != nullptr && operation->label.starts_with("metric ");
  };
  const Help help{
      "log the same metrics in the same order on every rank; one that only some ranks have needs "
      "sync_dist=False"};
  // A metric that meets another kind of call may well be the innocent side.
  if (std::ranges::all_of(factions, is_metric)) {
    finding.help = {help};
  } else if (std::ranges::any_of(factions, is_metric)) {
    finding.help.push_back(help);
  }
}

// DDP broadcasts its buffers laid end to end, so only the layouts say which one has another size.
void explain_buffers(const Evidence& evidence, const CallFactions& factions, Finding& finding) {
  const Catalog& catalog = evidence.catalog;
  struct Buffers {
    std::map<Ref<Text>, const Tensor*> forms;
    std::map<Ref<Text>, Ref<Stack>> causes;
  };
  std::array<Buffers, 2> sides;
  for (std::size_t side = 0; side < sides.size(); ++side) {
    const CallView& call = factions[side].first();
    const ModelInput* input = call.history->input_before(call.index);
    if (input == nullptr || purpose_of(catalog, call.stack) != Purpose::buffer_sync) return;
    const auto take = [&](const auto* event, bool is_change) {
      if (event == nullptr || event->model != input->model) return;
      for (const LayoutEntry& entry : catalog[event->layout].entries) {
        if (!entry.is_buffer || !entry.is_replicated) continue;
        const Tensor* old = std::exchange(sides[side].forms[entry.name], &catalog[entry.tensor]);
        if (is_change && old != &catalog[entry.tensor])
          sides[side].causes[entry.name] = event->stack;
      }
    };
    for (EventIndex index = 0; index < call.index; ++index) {
      take(call.history->at(index).as<ModelWrapped>(), false);
      take(call.history->at(index).as<ModelChanged>(), true);
    }
  }
  const std::size_t smaller = factions[0].ranks.size() <= factions[1].ranks.size() ? 0 : 1;
  for (const std::size_t side : {smaller, 1 - smaller}) {
    for (const auto& [name, stack] : sides[side].causes) {
      const Tensor& own = *sides[side].forms[name];
      const Tensor* other = sides[1 - side].forms[name];
      if (other != nullptr && other->shape == own.shape && other->type == own.type) continue;
      Finding cause;
      for (const CallView& call : factions[side].items) {
        add_site(cause, evidence, *call.history, call.rank, stack, "the buffer changes here", true);
      }
      finding.sites.insert(finding.sites.begin(), cause.sites.begin(), cause.sites.end());
      finding.notes.push_back(fmt::format(
          "buffer {} is {} on {}, but {} on {}", catalog[name].value, describe(own),
          name_ranks(factions[side].ranks), other != nullptr ? describe(*other) : "absent",
          name_ranks(factions[1 - side].ranks)));
      finding.help = {
          {"DDP broadcasts buffers before each forward pass: resize this one on every rank alike, "
           "or keep it as a plain attribute"}};
      return;
    }
  }
}

}  // namespace ranktape
