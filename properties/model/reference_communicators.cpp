#include "properties/model/reference_communicators.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace ranktape::model {

Communicators::Communicators(const Scenario& scenario)
    : scenario_(scenario), seats_(scenario.programs.size()) {
  std::vector<int> everyone(scenario.programs.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  members_ = {everyone, scenario.subgroup, everyone};
  for (const Handle handle : {kWorld, kSubgroup, kGloo}) {
    for (const int rank : members_[handle]) seats_[rank][handle].communicator = handle;
  }

  for (const Group& group : groups_of(scenario)) {
    for (const Site site : group.members) {
      if (scenario.at(site).is_creation() && !is_mixed(group)) creations_.push_back(site);
    }
  }
  for (Handle handle = kFirstNewHandle; handle < kHandleCount; ++handle) {  // C5
    std::vector<Site> calls(everyone.size(), kNobody);
    for (const Site site : creations_) {
      const Instruction& creation = scenario.at(site);
      if (creation.op == Op::create && creation.child == handle) calls[creation.rank] = site;
    }
    for (const Site site : calls) parties_[site] = calls;
    if (!share_a_gpu(calls)) add(everyone, calls);
  }
  if (creations_.empty()) return;
  for (int parent = 0; parent < std::ssize(members_); ++parent) {
    read_splits(parent);
    read_shrinks(parent);
  }
}

int Communicators::place_of(int rank, const Seat& seat) const {
  return static_cast<int>(std::ranges::find(members(seat), rank) - members(seat).begin());
}

std::map<Site, std::pair<int, int>> Communicators::places() const {
  std::map<Site, std::pair<int, int>> found;
  for (const Site site : creations_) {
    const Instruction& creation = scenario_.at(site);
    const Seat& child = seat(creation.rank, creation.child);
    if (child.creation != site || std::ranges::count(parties(site), kNobody) != 0) continue;
    found[site] = {members(child).size(), place_of(creation.rank, child)};
  }
  return found;
}

// O1. It shows once all have arrived.
bool Communicators::share_a_gpu(const std::vector<Site>& calls) const {
  return scenario_.keeps("O1") && std::ranges::count(calls, kNobody) == 0 &&
         std::any_of(calls.begin() + 1, calls.end(),
                     [&](Site site) { return scenario_.at(site).borrows_gpu; });
}

bool Communicators::is_mixed(const Group& group) const {
  std::set<std::pair<bool, bool>> kinds;
  for (const Site site : group.members) {
    const Instruction& member = scenario_.at(site);
    const bool is_blocking = member.is_creation() ? member.is_blocking : seat(member).is_blocking;
    kinds.emplace(member.is_creation() && scenario_.keeps("G8 kinds"),
                  is_blocking && scenario_.keeps("G8 modes"));
  }
  return kinds.size() > 1;
}

std::vector<Site> Communicators::creations_of(int rank, Op op, int parent) const {
  std::vector<Site> found;
  for (const Site site : creations_) {
    const Instruction& creation = scenario_.at(site);
    if (creation.rank == rank && creation.op == op && seat(creation).communicator == parent) {
      found.push_back(site);
    }
  }
  return found;
}

void Communicators::add(const std::vector<int>& members, const std::vector<Site>& creations) {
  for (const Site site : creations) {
    if (site == kNobody) continue;
    const Instruction& creation = scenario_.at(site);
    seats_[creation.rank][creation.child] = {.communicator = static_cast<int>(members_.size()),
                                             .is_blocking = creation.is_blocking,
                                             .is_derived = creation.op != Op::create,
                                             .creation = site};
  }
  members_.push_back(members);
}

// C2, C6: the parent's n-th splits belong together.
void Communicators::read_splits(int parent) {
  const std::vector<int> ranks = members_[parent];
  std::map<std::size_t, std::vector<Site>> rounds;
  for (std::size_t place = 0; place < ranks.size(); ++place) {
    const std::vector<Site> splits = creations_of(ranks[place], Op::split, parent);
    for (std::size_t round = 0; round < splits.size(); ++round) {
      rounds.try_emplace(round, ranks.size(), kNobody).first->second[place] = splits[round];
    }
  }
  for (const auto& [round, calls] : rounds) {
    for (const Site site : calls) parties_[site] = calls;
    if (std::ranges::count(calls, kNobody) != 0) continue;
    std::map<int, std::set<std::pair<int, std::size_t>>> by_color;
    for (std::size_t place = 0; place < ranks.size(); ++place) {
      const Instruction& split = scenario_.at(calls[place]);
      if (split.color != -1)
        by_color[split.color].emplace(scenario_.keeps("C2 key") ? split.key : 0, place);
    }
    for (const auto& [color, sorted] : by_color) {
      std::vector<int> members;
      std::vector<Site> creations;
      for (const auto& [key, place] : sorted) {
        members.push_back(ranks[place]);
        creations.push_back(calls[place]);
      }
      add(members, creations);
    }
  }
}

// C3, C6: the n-th shrinks with one exclusion belong together.
void Communicators::read_shrinks(int parent) {
  const std::vector<int> ranks = members_[parent];
  std::map<std::pair<int, int>, std::vector<Site>> rounds;
  for (std::size_t place = 0; place < ranks.size(); ++place) {
    std::map<int, int> occurrences;
    for (const Site site : creations_of(ranks[place], Op::shrink, parent)) {
      const int excluded = scenario_.at(site).excluded;
      if (excluded >= std::ssize(ranks) || std::cmp_equal(excluded, place)) continue;
      const std::pair round{excluded, occurrences[excluded]++};
      rounds.try_emplace(round, ranks.size(), kNobody).first->second[place] = site;
    }
  }
  for (auto& [round, calls] : rounds) {
    std::vector<int> survivors = ranks;
    survivors.erase(survivors.begin() + round.first);
    calls.erase(calls.begin() + round.first);
    add(survivors, calls);
    if (!scenario_.keeps("C3 survivors")) calls.push_back(kNobody);
    for (const Site site : calls) parties_[site] = calls;
  }
}

}  // namespace ranktape::model
