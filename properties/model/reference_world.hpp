// The reference model's states, and the single moves between them. Every question is answered by
// looking at everything again.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "properties/model/reference_pairing.hpp"
#include "properties/model/reference_plan.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

// C4: an abort withdraws a call that has not begun, and cuts short one that has.
enum class Phase : std::uint8_t { unborn, issued, running, done, cut_short, withdrawn };

struct World {
  std::vector<int> next_actions;  // by host
  std::vector<Phase> items;
  std::vector<Phase> sites;
  std::map<Site, Site> chosen;  // the other end of each send and receive for any source
  std::set<Site> timeouts;      // the aborts that have taken effect

  auto operator<=>(const World&) const = default;
};

struct Move {
  enum class Kind : std::uint8_t {
    act,
    run_item,
    end_kernel,
    start_call,
    choose_source,
    complete_call,
    time_out
  };

  Kind kind = Kind::act;
  int item = 0;
  Site site;
  Site source;
  bool is_contended = false;  // making it can take another move away, or change what that does
};

class Interpreter {
 public:
  // The scenario must outlive it.
  explicit Interpreter(const Scenario& scenario);

  const Pairing& pairing() const { return pairing_; }
  World start() const;
  std::vector<Move> moves(const World& world) const;
  void apply(const Move& move, World& world) const;

  Fate fate(const World& world) const;
  // Of a call, a computation or a copy.
  bool has_begun(const World& world, Site site) const;
  bool ends(const Move& move, Site site) const;

 private:
  std::size_t index_of(Site site) const { return first_sites_[site.host] + site.line; }
  Phase phase_of(const World& world, Site site) const {
    return site == kNobody ? Phase::unborn : world.sites[index_of(site)];
  }
  bool are_issued(const World& world, const std::vector<Site>& calls) const;
  bool are_done(const World& world, const std::vector<Site>& calls) const;
  bool is_over(const World& world, const LibraryWait& wait) const;

  bool can_act(const World& world, int host) const;
  std::optional<Site> overdue_abort(const World& world, int host) const;
  bool can_run(const World& world, int item) const;
  bool slots_go_in_order() const {
    return rules_.slots_go_in_order && scenario_.keeps("G10 oldest first");
  }
  bool has_slot(const World& world, int item) const;
  bool has_gloo_worker(const World& world, Site call, const Match& match) const;
  bool can_complete(const World& world, Site call, const Match& match) const;
  bool has_had_its_turn(const World& world, Site call) const;
  bool fits_in_buffer(const World& world, Site call, const Match& match) const;
  void add_choices_of_source(const World& world, std::vector<Move>& found) const;

  const Scenario& scenario_;
  const Rules& rules_;
  Pairing pairing_;
  Plan plan_;
  std::vector<std::size_t> first_sites_{0};  // by host
};

}  // namespace ranktape::model
