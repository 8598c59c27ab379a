// Ranks that disagree about a model which their group shards. Their accounts of it pair up as the
// collectives that follow them do.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "check/detectors.hpp"
#include "check/sharding_report.hpp"
#include "check/sites.hpp"

namespace ranktape {
namespace {

using Claim = ShardingClaim;
using Claims = std::vector<Claim>;

// What the members said just before one of their group's collectives.
using Round = std::map<const Group::Member*, Claims>;

struct GroupClaims {
  std::map<std::size_t, Round> binding;  // by the collective's position
  std::map<std::size_t, Round> tentative;
  std::map<const Group::Member*, std::set<Ref<Text>>> known;
};

struct RankClaims {
  std::set<const ShardedLayout*> binding;
  std::map<std::uint32_t, std::set<const Group*>> groups;  // by model
};

bool is_at_same_line(const Claim& one, const Claim& other) {
  return one.path == other.path && one.event->wrapper == other.event->wrapper;
}

// A rank may have built more models than the others, so counting alone does not pair them.
const Claim* counterpart(const Claims& ours, std::size_t index, const Claims& theirs) {
  const Claim& claim = ours[index];
  if (index < theirs.size() && theirs[index].layout == claim.layout) return &theirs[index];
  for (const Claim& each : theirs) {
    if (each.layout == claim.layout) return &each;
  }
  const auto is_like = [&](const Claim& each) { return is_at_same_line(claim, each); };
  auto earlier = std::count_if(ours.data(), &claim, is_like);
  for (const Claim& each : theirs) {
    if (is_like(each) && earlier-- == 0) return &each;
  }
  return claim.layout->must_agree && ours.size() == theirs.size() ? &theirs[index] : nullptr;
}

class ShardingSearch {
 public:
  ShardingSearch(const Evidence& evidence, Diagnosis& diagnosis)
      : evidence_(evidence), catalog_(evidence.catalog), diagnosis_(diagnosis) {}

  void run() {
    for (const History& history : evidence_.histories) read(history);
    for (const Group& group : evidence_.groups.all()) {
      search(group);
      if (group.on_host) search(*group.on_host);
    }
    for (const auto& [subject, family] : families_) {
      Finding& finding = diagnosis_.candidates[family.candidate].finding;
      if (family.other_groups > 0) {
        finding.notes.push_back(fmt::format("the same difference shows on {}",
                                            count_of(family.other_groups, "other process group")));
      }
      if (finding.culprits.empty()) {
        finding.notes.emplace_back(kNoMajorityNote);
      } else if (family.other_groups > 0 || family.is_tied) {
        finding.notes.push_back(fmt::format("across the model's mesh, {} {} in the minority",
                                            name_ranks(finding.culprits),
                                            agree(finding.culprits, "is", "are")));
      }
    }
  }

 private:
  // One mistake in a script shows on every group along a mesh's dimension.
  struct Family {
    std::size_t candidate = 0;
    bool is_tied = false;  // on its first group
    std::size_t other_groups = 0;
  };

  void read(const History& history) {
    std::map<const Group*, const Group::Member*> members;
    for (EventIndex index = 0; index < history.size(); ++index) {
      const auto* event = history.at(index).as<ModelSharded>();
      if (event == nullptr || catalog_[event->layout].entries.empty()) continue;
      const ShardedLayout& layout =
          layouts_.try_emplace(event->layout, catalog_, catalog_[event->layout]).first->second;
      const bool is_on_host = layout.tensors.front().whole->device == "cpu";
      const Group* group = evidence_.groups.find(history.id, event->group, is_on_host);
      if (group == nullptr) continue;
      const Group::Member*& member = members[group];
      if (member == nullptr) {
        member = &*std::find_if(group->members.begin(), group->members.end(),
                                [&](const auto& each) { return each.history == &history; });
      }
      GroupClaims& claims = by_group_[group];
      std::set<Ref<Text>>& known = claims.known[member];
      known.insert(layout.names.begin(), layout.names.end());
      auto& rounds = layout.must_agree ? claims.binding : claims.tentative;
      rounds[member->position_at(index)][member].push_back(
          {history.rank(), member, index, event, &layout, user_path(catalog_, event->stack),
           &known});
      RankClaims& own = by_process_[&history];
      own.groups[event->model].insert(group);
      if (layout.must_agree) own.binding.insert(&layout);
    }
  }

  void search(const Group& group) {
    const auto found = by_group_.find(&group);
    if (found == by_group_.end()) return;
    const GroupClaims& claims = found->second;
    for (const auto& [position, round] : claims.tentative) {
      const auto mismatch = compare(group, position, round);
      const auto next = claims.binding.upper_bound(position);
      const std::size_t end = next == claims.binding.end() ? SIZE_MAX : next->first;
      if (mismatch && !claims.binding.contains(position) && breaks(*mismatch, position, end)) {
        return report(*mismatch);
      }
    }
    for (const auto& [position, round] : claims.binding) {
      if (const auto mismatch = compare(group, position, round)) return report(*mismatch);
    }
  }

  std::optional<ShardingDifference> difference(const Claim& one, const Claim& other) const {
    const ShardedLayout& ours = *one.layout;
    const ShardedLayout& theirs = *other.layout;
    if (&ours == &theirs) return std::nullopt;
    const bool are_other_parts = std::none_of(ours.names.begin(), ours.names.end(),
                                              [&](Ref<Text> name) { return theirs.has(name); }) &&
                                 *one.known == *other.known;
    const bool is_order_free = catalog_[one.event->wrapper].value == "DTensor";
    if (!are_other_parts) return first_difference(ours, theirs, is_order_free);
    // From different lines, it is the ranks' calls that have parted, and not their models.
    if (is_order_free || !ours.must_agree || !is_at_same_line(one, other)) return std::nullopt;
    return {{ShardingFlaw::turn, &ours.tensors.front(), &theirs.tensors.front()}};
  }

  std::optional<ShardingMismatch> compare(const Group& group, std::size_t position,
                                          const Round& round) const {
    // Until a rank has begun the collective, it may yet build the model that it is for.
    const Claims* fewest = nullptr;
    for (const auto& [member, claims] : round) {
      const bool has_begun = member->collectives.size() > position;
      if (has_begun && (fewest == nullptr || claims.size() < fewest->size())) fewest = &claims;
    }
    for (std::size_t step = 0; fewest != nullptr && step < fewest->size(); ++step) {
      // Models are built from the inside out, and announced whole before their first unit.
      const std::size_t index =
          fewest->front().layout->must_agree ? step : fewest->size() - 1 - step;
      Claims paired;
      for (const auto& [member, claims] : round) {
        const Claim* claim = counterpart(*fewest, index, claims);
        if (claim != nullptr &&
            (member->collectives.size() > position ||
             (member->history->is_over && is_at_same_line(*claim, (*fewest)[index])))) {
          paired.push_back(*claim);
        }
      }
      if (auto mismatch = divide(group, paired)) return mismatch;
    }
    return std::nullopt;
  }

  std::optional<ShardingMismatch> divide(const Group& group, const Claims& claims) const {
    auto factions = factions_of(
        claims, [&](const Claim& one, const Claim& other) { return !difference(one, other); });
    std::stable_sort(factions.begin(), factions.end(), [](const auto& one, const auto& other) {
      return one.ranks.size() > other.ranks.size();
    });
    ShardingMismatch mismatch{&group};
    for (auto& faction : factions) {
      if (!mismatch.factions.empty()) {
        const auto found = difference(mismatch.factions.front().first(), faction.first());
        if (!found) continue;
        mismatch.differences.push_back(*found);
      }
      mismatch.factions.push_back(std::move(faction));
    }
    if (mismatch.differences.empty()) return std::nullopt;
    return mismatch;
  }

  // Whether the two sides go on to disagree in a collective that PyTorch makes for sharded tensors.
  bool breaks(const ShardingMismatch& mismatch, std::size_t position, std::size_t end) const {
    const auto& ours = mismatch.factions[0].first().member->collectives;
    const auto& theirs = mismatch.factions[1].first().member->collectives;
    for (; position < std::min({end, ours.size(), theirs.size()}); ++position) {
      const Signature& one = catalog_[ours[position]->operation].signature;
      const Signature& other = catalog_[theirs[position]->operation].signature;
      if (one.function != other.function || one.type != other.type || one.count != other.count) {
        return is_for_shards(ours[position]->stack) || is_for_shards(theirs[position]->stack);
      }
    }
    return false;
  }

  bool is_for_shards(Ref<Stack> stack) const {
    const std::vector<Ref<Frame>>& frames = catalog_[stack].frames;
    return std::any_of(frames.begin(), frames.end(), [&](Ref<Frame> frame) {
      return catalog_[frame].file.find("/torch/distributed/tensor/") != std::string::npos;
    });
  }

  // The rest of the model's mesh votes too, since groups of two are common and cannot decide.
  void blame(const ShardingMismatch& mismatch, Finding& finding) const {
    auto factions = mismatch.factions;
    std::set<const History*> heard;
    std::set<const Group*> mesh{mismatch.group};
    std::vector<std::set<const ShardedLayout*>> layouts;
    for (const auto& faction : factions) {
      layouts.emplace_back();
      for (const Claim& claim : faction.items) {
        heard.insert(claim.member->history);
        layouts.back().insert(claim.layout);
        const auto& groups = by_process_.at(claim.member->history).groups.at(claim.event->model);
        if (mismatch.differences.front().flaw != ShardingFlaw::turn) {
          mesh.insert(groups.begin(), groups.end());
        }
      }
    }
    const std::set<const History*> present = heard;
    std::size_t unheard = 0;
    for (const Group* group : mesh) {
      for (const Group::Member& member : group->members) {
        if (member.history != nullptr && !heard.insert(member.history).second) continue;
        const auto own = by_process_.find(member.history);
        if (group == mismatch.group || own == by_process_.end() || own->second.binding.empty()) {
          ++unheard;
        } else if (const auto side = side_of(own->second, layouts)) {
          factions[*side].ranks.push_back(member.history->rank());
        }
      }
    }
    const Ranks losers = outvoted(factions, unheard);
    for (const History* history : present) {
      if (std::binary_search(losers.begin(), losers.end(), history->rank())) {
        finding.culprits.push_back(history->rank());
      }
    }
    finding.culprits = sorted(std::move(finding.culprits));
    finding.is_settled &= unheard == 0;
  }

  static std::optional<std::size_t> side_of(
      const RankClaims& voter, const std::vector<std::set<const ShardedLayout*>>& sides) {
    std::optional<std::size_t> chosen;
    for (std::size_t side = 0; side < sides.size(); ++side) {
      if (std::none_of(sides[side].begin(), sides[side].end(),
                       [&](const ShardedLayout* each) { return voter.binding.contains(each); })) {
        continue;
      }
      if (chosen) return std::nullopt;
      chosen = side;
    }
    return chosen;
  }

  void report(const ShardingMismatch& mismatch) {
    const auto [flaw, one, other] = mismatch.differences.front();
    const Ref<Text> name = std::min((one != nullptr ? one : other)->entry->name,
                                    (other != nullptr ? other : one)->entry->name);
    const auto [family, is_new] = families_.try_emplace(
        {flaw, name}, Family{diagnosis_.candidates.size(), outvoted(mismatch.factions, 0).empty()});
    if (is_new) {
      explain_sharding(evidence_, mismatch, diagnosis_.add("").finding);
    } else {
      ++family->second.other_groups;
    }
    Candidate& candidate = diagnosis_.candidates[family->second.candidate];
    blame(mismatch, candidate.finding);
    for (const auto& faction : mismatch.factions) {
      for (const Claim& claim : faction.items) {
        candidate.begins_at(*claim.member->history, claim.index);
      }
    }
  }

  const Evidence& evidence_;
  const Catalog& catalog_;
  Diagnosis& diagnosis_;
  std::map<Ref<Layout>, ShardedLayout> layouts_;
  std::map<const Group*, GroupClaims> by_group_;
  std::map<const History*, RankClaims> by_process_;
  std::map<std::pair<ShardingFlaw, Ref<Text>>, Family> families_;
};

}  // namespace

void find_sharding_mismatches(const Evidence& evidence, Diagnosis& diagnosis) {
  ShardingSearch(evidence, diagnosis).run();
}

}  // namespace ranktape
