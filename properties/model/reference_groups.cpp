#include "properties/model/reference_groups.hpp"

#include <array>
#include <utility>

namespace ranktape::model {

std::vector<Group> groups_of(const Scenario& scenario) {
  struct Thread {
    int depth = 0;
    std::vector<Site> members;
  };
  std::vector<std::array<Thread, 2>> threads(scenario.programs.size());
  std::vector<Group> groups;
  for (const Site site : scenario.sites()) {
    const Instruction& instruction = scenario.at(site);
    Thread& thread =
        threads[site.host][instruction.is_on_helper && scenario.keeps("G1 threads") ? 1 : 0];
    if (instruction.op == Op::group_start) {
      ++thread.depth;
    } else if (instruction.op == Op::group_end && thread.depth == 0) {
      groups.push_back({.end = site, .is_unmatched_end = scenario.keeps("G1 unmatched end")});
    } else if (instruction.op == Op::group_end) {
      if (--thread.depth == 0 || !scenario.keeps("G1 nesting"))
        groups.push_back({site, std::exchange(thread.members, {})});
    } else if (instruction.is_nccl_call() || instruction.is_creation()) {
      thread.members.push_back(site);
      if (thread.depth == 0) groups.push_back({site, std::exchange(thread.members, {})});
    }
  }
  for (const auto& pair : threads) {
    if (pair[0].depth != 0 || pair[1].depth != 0) groups.push_back({.end = kNobody});
  }
  return groups;
}

}  // namespace ranktape::model
