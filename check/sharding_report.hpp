// The words for ranks that disagree about a sharded model.
#pragma once

#include <set>
#include <vector>

#include "check/blame.hpp"
#include "check/evidence.hpp"
#include "check/sharded_layout.hpp"

namespace ranktape {

// One rank's account of what a group holds: a ModelSharded.
struct ShardingClaim {
  std::int32_t rank = 0;
  const Group::Member* member = nullptr;
  EventIndex index = 0;
  const ModelSharded* event = nullptr;
  const ShardedLayout* layout = nullptr;
  std::uint64_t path = 0;                      // through the user's code
  const std::set<Ref<Text>>* known = nullptr;  // every name that the rank gives on this group
};

struct ShardingMismatch {
  const Group* group = nullptr;
  std::vector<Faction<ShardingClaim>> factions;  // the largest first
  std::vector<ShardingDifference> differences;   // between that one and each of the others
};

// Fills in all but the blame.
void explain_sharding(const Evidence& evidence, const ShardingMismatch& mismatch, Finding& finding);

}  // namespace ranktape
