// Models whose parameters or buffers differ between ranks when they are wrapped.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "check/blame.hpp"
#include "check/detectors.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

using Entries = std::vector<LayoutEntry>;

struct Replica {
  std::int32_t rank = 0;
  const History* history = nullptr;
  EventIndex index = 0;
  const ModelWrapped* wrapped = nullptr;
  Entries entries;
};

// The earlier ones explain the later ones.
enum class Flaw : std::uint8_t { order, form, strides };

struct Disagreement {
  Flaw flaw;
  std::size_t position;

  auto operator<=>(const Disagreement&) const = default;
};

class LayoutComparison {
 public:
  LayoutComparison(const Evidence& evidence, const Group& group, std::vector<Replica> replicas,
                   bool of_buffers)
      : evidence_(evidence),
        catalog_(evidence.catalog),
        group_(group),
        replicas_(std::move(replicas)),
        noun_(of_buffers ? "buffer" : "parameter") {
    for (Replica& replica : replicas_) {
      for (const LayoutEntry& entry : catalog_[replica.wrapped->layout].entries) {
        if (entry.is_replicated && entry.is_buffer == of_buffers) replica.entries.push_back(entry);
      }
    }
  }

  // False if the replicas agree.
  bool report(Diagnosis& diagnosis) {
    const auto factions = factions_of(replicas_, [&](const Replica& one, const Replica& other) {
      return !compare(one.entries, other.entries);
    });
    if (factions.size() < 2) return false;
    const Disagreement first = *compare(factions[0].first().entries, factions[1].first().entries);
    static constexpr std::array kCodes{"parameter-order-mismatch", "parameter-mismatch",
                                       "parameter-stride-mismatch"};
    Candidate& candidate = diagnosis.add(kCodes[static_cast<std::size_t>(first.flaw)]);
    Finding& finding = candidate.finding;
    const std::size_t unheard = group_.members.size() - replicas_.size();
    finding.culprits = outvoted(factions, unheard);
    finding.is_settled = unheard == 0;
    const std::string& wrapper = catalog_[replicas_.front().wrapped->wrapper].value;
    finding.context = fmt::format("{} on {}; first difference at {} #{}", wrapper, group_.label(),
                                  noun_, first.position);
    for (const Replica& replica : replicas_) {
      candidate.begins_at(*replica.history, replica.index);
      add_site(finding, evidence_, *replica.history, replica.rank, replica.wrapped->stack,
               "the model is wrapped here", true);
    }
    finding.columns = {"ranks", noun_, "dtype", "shape", "strides"};
    for (const auto& faction : factions) finding.facts.push_back(fact_of(faction, first.position));

    if (first.flaw == Flaw::order) explain_order(factions, finding);
    if (first.flaw == Flaw::form) explain_form(factions, first.position, finding);
    if (first.flaw == Flaw::strides) explain_strides(factions, first.position, finding);
    return true;
  }

 private:
  using Factions = std::vector<Faction<Replica>>;

  bool has_same_form(const LayoutEntry& one, const LayoutEntry& other) const {
    return catalog_[one.tensor].shape == catalog_[other.tensor].shape &&
           catalog_[one.tensor].type == catalog_[other.tensor].type &&
           one.requires_grad == other.requires_grad;
  }

  // Only what is trained is compared by DDP, or reduced through its memory.
  bool has_same_strides(const LayoutEntry& one, const LayoutEntry& other) const {
    return !one.requires_grad || catalog_[one.tensor].strides == catalog_[other.tensor].strides;
  }

  static std::vector<Ref<Text>> sorted_names(const Entries& entries) {
    std::vector<Ref<Text>> names;
    for (const LayoutEntry& entry : entries) names.push_back(entry.name);
    std::sort(names.begin(), names.end());
    return names;
  }

  // Other names alone are no fault: one rank may have compiled its model, or numbered a layer.
  std::optional<Disagreement> compare(const Entries& one, const Entries& other) const {
    const auto first_where_not = [&](const auto& same) -> std::size_t {
      return std::mismatch(one.begin(), one.end(), other.begin(), other.end(), same).first -
             one.begin();
    };
    const std::size_t size = std::max(one.size(), other.size());
    const std::size_t name = first_where_not([](auto& a, auto& b) { return a.name == b.name; });
    if (name < size && sorted_names(one) == sorted_names(other)) return {{Flaw::order, name}};
    const std::size_t form = first_where_not([&](auto& a, auto& b) { return has_same_form(a, b); });
    // An extra layer shows first in the names, even if its shapes are those of the next one.
    const bool names_lead = one.size() != other.size() && name > 0;
    if (form < size) return {{Flaw::form, names_lead ? std::min(name, form) : form}};
    const std::size_t strides =
        first_where_not([&](auto& a, auto& b) { return has_same_strides(a, b); });
    if (strides < size) return {{Flaw::strides, strides}};
    return std::nullopt;
  }

  Fact fact_of(const Faction<Replica>& faction, std::size_t position) const {
    const Entries& entries = faction.first().entries;
    if (position >= entries.size()) {
      return {{rank_list(faction.ranks), "(none)"},
              fmt::format("{}: no {} #{}", name_ranks(faction.ranks), noun_, position)};
    }
    const LayoutEntry& entry = entries[position];
    const Tensor& tensor = catalog_[entry.tensor];
    const std::string name =
        catalog_[entry.name].value + (entry.requires_grad || entry.is_buffer ? "" : " (frozen)");
    return {{rank_list(faction.ranks), name, std::string(name_of(tensor.type)),
             bracketed(tensor.shape), bracketed(tensor.strides)},
            fmt::format("{}: {} is {}{} with strides {}", name_ranks(faction.ranks), name,
                        name_of(tensor.type), bracketed(tensor.shape), bracketed(tensor.strides))};
  }

  void explain_order(const Factions& factions, Finding& finding) const {
    const Entries& one = factions[0].first().entries;
    const Entries& other = factions[1].first().entries;
    finding.message =
        fmt::format("{} have the same {}s in another order", name_factions(factions), noun_);
    finding.notes.push_back(
        fmt::format("same {0}s, other order: DDP pairs {0}s by position, not by name", noun_));
    if (std::equal(one.begin(), one.end(), other.begin(),
                   [&](auto& a, auto& b) { return has_same_form(a, b); })) {
      finding.notes.push_back(fmt::format(
          "the shapes are equal at every position, so DDP's own check passes and it silently "
          "mixes up different {}s",
          noun_));
    }
    finding.help = {
        {"register modules in the same order on every rank: sort any set, directory "
         "listing or data-dependent key that the order comes from"}};
  }

  void explain_form(const Factions& factions, std::size_t position, Finding& finding) const {
    const Entries& one = factions[0].first().entries;
    const Entries& other = factions[1].first().entries;
    const bool is_one_name = position < one.size() && position < other.size() &&
                             one[position].name == other[position].name;
    finding.message = is_one_name
                          ? fmt::format("{} {} differs between {}", noun_,
                                        catalog_[one[position].name].value, name_factions(factions))
                          : fmt::format("{} have different {}s", name_factions(factions), noun_);
    if (one.size() != other.size()) {
      finding.notes.push_back(fmt::format(
          "{} {} {}, and {} {} {}", name_ranks(factions[0].ranks),
          agree(factions[0].ranks, "has", "have"), count_of(one.size(), noun_),
          name_ranks(factions[1].ranks), agree(factions[1].ranks, "has", "have"), other.size()));
    } else if (std::is_permutation(one.begin(), one.end(), other.begin(),
                                   [&](auto& a, auto& b) { return has_same_form(a, b); })) {
      finding.notes.emplace_back(
          "every shape occurs on both sides, so this may be the same "
          "layers in another order");
    }
    finding.help = {
        {"build the same model on every rank; look for a size, a flag or a frozen "
         "layer that depends on the rank or on its share of the data"}};
  }

  bool has_same_memory(const LayoutEntry& first, const LayoutEntry& second) const {
    if (has_same_strides(first, second)) return true;
    const Tensor& one = catalog_[first.tensor];
    const Tensor& other = catalog_[second.tensor];
    if (one.strides.size() != one.shape.size() || other.strides.size() != one.shape.size())
      return false;
    for (std::size_t dimension = 0; dimension < one.shape.size(); ++dimension) {
      if (one.shape[dimension] != 1 && one.strides[dimension] != other.strides[dimension])
        return false;
    }
    return true;
  }

  void explain_strides(const Factions& factions, std::size_t position, Finding& finding) const {
    const Entries& one = factions[0].first().entries;
    const Entries& other = factions[1].first().entries;
    const LayoutEntry& entry = one[position];
    const bool is_same_memory = has_same_memory(entry, other[position]);
    finding.message = fmt::format("parameter {} has different strides on {}",
                                  catalog_[entry.name].value, name_factions(factions));
    finding.notes.emplace_back(
        is_same_memory ? "only size-1 dimensions differ, so the memory is the same; DDP compares "
                         "strides all the same, and refuses the model"
                       : "the elements lie in another order in memory, as they do after a change "
                         "of memory format on some ranks only");
    const auto worse = std::mismatch(one.begin(), one.end(), other.begin(),
                                     [&](auto& a, auto& b) { return has_same_memory(a, b); });
    if (is_same_memory && worse.first != one.end()) {
      finding.notes.push_back(fmt::format(
          "parameter {} does lie differently in memory, with strides {} against {}",
          catalog_[worse.first->name].value, bracketed(catalog_[worse.first->tensor].strides),
          bracketed(catalog_[worse.second->tensor].strides)));
    }
    finding.help = {
        {"before wrapping, give the model one memory format on every rank; run any "
         "rank-only conversion or trial pass on copy.deepcopy(model)"}};
  }

  const Evidence& evidence_;
  const Catalog& catalog_;
  const Group& group_;
  std::vector<Replica> replicas_;
  std::string noun_;
};

}  // namespace

void find_layout_mismatches(const Evidence& evidence, Diagnosis& diagnosis) {
  // Wrapping communicates, so wraps pair up as their first collectives do.
  std::map<const Group*, std::map<std::size_t, std::vector<Replica>>> wraps;
  for (const Group& group : evidence.groups.all()) {
    for (const Group::Member& member : group.members) {
      const History* history = member.history;
      for (EventIndex index = 0; history != nullptr && index < history->size(); ++index) {
        const auto* wrapped = history->at(index).as<ModelWrapped>();
        if (wrapped == nullptr || evidence.groups.find(history->id, wrapped->group) != &group)
          continue;
        const auto next = std::find_if(member.collectives.begin(), member.collectives.end(),
                                       [&](const Span* span) { return span->begin > index; });
        std::vector<Replica>& replicas = wraps[&group][next - member.collectives.begin()];
        // Wraps that skip the initial sync can share a position, and then the first stands for it.
        if (replicas.empty() || replicas.back().history != history) {
          replicas.push_back({history->rank(), history, index, wrapped});
        }
      }
    }
    for (const auto& [position, replicas] : wraps[&group]) {
      if (LayoutComparison(evidence, group, replicas, false).report(diagnosis) ||
          LayoutComparison(evidence, group, replicas, true).report(diagnosis)) {
        break;
      }
    }
  }
}

}  // namespace ranktape
