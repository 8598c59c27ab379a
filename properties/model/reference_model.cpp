#include "properties/model/reference_model.hpp"

#include <map>
#include <utility>
#include <vector>

#include "properties/model/reference_memory.hpp"
#include "properties/model/reference_world.hpp"

namespace ranktape::model {
namespace {

// Makes uncontended moves until none is left, but never the one that ends `held`.
void settle(const Interpreter& interpreter, World& world, Site held = kNobody) {
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (const Move& move : interpreter.moves(world)) {
      if (move.is_contended || interpreter.ends(move, held)) continue;
      interpreter.apply(move, world);
      has_moved = true;
    }
  }
}

}  // namespace

std::optional<std::set<Fate>> reference_fates(const Scenario& scenario, Search search) {
  const std::size_t states_max = search == Search::every_move ? 2000 : 200;
  const Interpreter interpreter(scenario);
  std::set<Fate> fates;
  std::set<World> seen;
  for (std::vector<World> pending{interpreter.start()}; !pending.empty();) {
    World world = std::move(pending.back());
    pending.pop_back();
    if (search == Search::contended_moves) settle(interpreter, world);
    if (!seen.insert(world).second) continue;
    if (seen.size() > states_max) return std::nullopt;
    const std::vector<Move> moves = interpreter.moves(world);
    if (moves.empty()) fates.insert(interpreter.fate(world));
    for (const Move& move : moves) interpreter.apply(move, pending.emplace_back(world));
  }
  return fates;
}

std::set<std::pair<Site, Site>> reference_races(Scenario scenario) {
  scenario.rules = kFewestWaits;
  const Interpreter interpreter(scenario);
  std::map<Site, World> without;  // as far as a run can get while that site has not ended
  const auto can_overtake = [&](Site other, Site held) {
    const auto [entry, is_new] = without.try_emplace(held, interpreter.start());
    if (is_new) settle(interpreter, entry->second, held);
    return interpreter.has_begun(entry->second, other);
  };
  std::set<std::pair<Site, Site>> races;
  const std::vector<Site> sites = scenario.sites();
  for (const Site first : sites) {
    for (const Site second : sites) {
      if (first < second && conflict(scenario, interpreter.pairing(), first, second) &&
          can_overtake(second, first) && can_overtake(first, second)) {
        races.emplace(first, second);
      }
    }
  }
  return races;
}

}  // namespace ranktape::model
