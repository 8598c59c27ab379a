// The reference model's reading of group brackets (G1).
#pragma once

#include <vector>

#include "properties/model/scenario.hpp"

namespace ranktape::model {

struct Group {
  Site end;                   // the outermost end, or the bare call; kNobody if it is left open
  std::vector<Site> members;  // NCCL's calls and creations
  bool is_unmatched_end = false;
};

// Each host's, in the order in which they end.
std::vector<Group> groups_of(const Scenario& scenario);

}  // namespace ranktape::model
