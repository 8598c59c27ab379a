// A second opinion on the machine, written from the rules alone and sharing no logic with sim/.
//
// The machine builds a graph as events arrive. This model reads whole programs, and then tries
// their moves in every order. It is slow on purpose.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "properties/model/scenario.hpp"

namespace ranktape::model {

enum class Search : std::uint8_t {
  every_move,       // every interleaving of single moves
  contended_moves,  // moves that cannot hinder another are made at once, in one order
};

// Every way in which the scenario can end. Nothing, if it has too many states.
std::optional<std::set<Fate>> reference_fates(const Scenario& scenario, Search search);

// The pairs of one rank's work that touch the same bytes, one of them writing, and of which each
// can begin before the other has ended. The earlier comes first. It uses kFewestWaits.
std::set<std::pair<Site, Site>> reference_races(Scenario scenario);

}  // namespace ranktape::model
