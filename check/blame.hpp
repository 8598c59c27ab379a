// Sorts ranks into those that agree with each other, and says when that is enough to blame some.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "check/report.hpp"
#include "check/words.hpp"

namespace ranktape {

// `Item` has a `rank`.
template <class Item>
struct Faction {
  Ranks ranks;
  std::vector<Item> items;

  const Item& first() const { return items.front(); }
};

// In the order of their first items.
template <class Item, class Agree>
std::vector<Faction<Item>> factions_of(const std::vector<Item>& items, const Agree& agree) {
  std::vector<Faction<Item>> factions;
  for (const Item& item : items) {
    auto home = std::find_if(factions.begin(), factions.end(),
                             [&](const Faction<Item>& each) { return agree(each.first(), item); });
    if (home == factions.end()) home = factions.emplace(home);
    home->ranks.push_back(item.rank);
    home->items.push_back(item);
  }
  for (Faction<Item>& faction : factions) faction.ranks = sorted(std::move(faction.ranks));
  return factions;
}

// The ranks outside the largest faction, if it would stay the largest whatever the `unheard` ranks
// did. A tie names nobody.
template <class Item>
Ranks outvoted(const std::vector<Faction<Item>>& factions, std::size_t unheard) {
  const auto largest = std::max_element(
      factions.begin(), factions.end(),
      [](const auto& one, const auto& other) { return one.ranks.size() < other.ranks.size(); });
  Ranks ranks;
  for (auto faction = factions.begin(); faction != factions.end(); ++faction) {
    if (faction == largest) continue;
    if (faction->ranks.size() + unheard >= largest->ranks.size()) return {};
    ranks.insert(ranks.end(), faction->ranks.begin(), faction->ranks.end());
  }
  return sorted(std::move(ranks));
}

// "rank 0 and ranks 1-3"
template <class Item>
std::string name_factions(const std::vector<Faction<Item>>& factions) {
  constexpr std::size_t kNamedMax = 3;
  std::vector<std::string> names;
  Ranks all;
  for (const Faction<Item>& faction : factions) {
    names.push_back(name_ranks(faction.ranks));
    all.insert(all.end(), faction.ranks.begin(), faction.ranks.end());
  }
  return names.size() <= kNamedMax ? join_words(names) : name_ranks(sorted(std::move(all)));
}

}  // namespace ranktape
