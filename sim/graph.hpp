// The dependency graph under the machine. It knows nothing of NCCL or CUDA.
//
// A point is reached once all that it depends on is, and no hold is left on it. A point that is
// a step must also be taken and finished by the driver. A reached point's storage is reused, so
// memory follows the unfinished work and not the history.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "sim/short_list.hpp"
#include "sim/types.hpp"

namespace ranktape::sim {

enum class Order : std::uint8_t {
  edge,       // guaranteed
  may_block,  // waiting that can deadlock, but proves no order
};

struct Dependency {
  Ticket before;
  std::optional<OpenWait> open_wait;
};

enum class Mark : std::uint8_t {
  none,
  host_wait,
  eager_wait,  // see Machine::wait_eagerly
  answer,      // a recorded query
  meeting,     // it waits for other ranks' calls
};

inline constexpr std::uint32_t kNoIndex = ~std::uint32_t{0};

struct Point {
  enum class Phase : std::uint8_t { free, waiting, enabled, taken };

  Origin origin;
  std::optional<StepKind> step;
  Mark mark = Mark::none;
  std::uint32_t meeting = kNoIndex;

  Phase phase = Phase::free;
  bool is_demanded = false;
  std::uint32_t holds = 0;
  std::uint32_t unmet = 0;
  std::uint32_t enabled_index = 0;
  std::uint32_t pool = kNoIndex;  // it takes a slot there or, if it has no `slot_until`, frees one
  Ticket slot_until;
  ShortList<Ticket, 3> dependents;
  ShortList<Dependency, 4> dependencies;
};

// A limited resource: so many slots, each taken by one point and freed by another.
struct Pool {
  std::uint32_t capacity = 0;
  std::vector<Ticket> holders;  // the points that will free them
  std::vector<Ticket> contenders;
};

class Graph {
 public:
  // Called as a point with a meeting is reached. It must not change the graph.
  using OnReached = std::function<void(const Point&)>;

  Graph(bool needs_demand, Observer* observer, OnReached on_reached);

  // A new point has one hold, to be released once its dependencies are added.
  Ticket add(Origin origin, Mark mark = Mark::none);
  Ticket add_step(StepKind kind, Origin origin);
  void depend(Ticket after, Ticket before, Order order) {
    if (observer_ != nullptr && order == Order::edge && before && !is_reached(after)) {
      observer_->on_edge(before, after);
    }
    link(after, {before});
  }
  // A dependency that may block, and gives no edge.
  void link(Ticket after, const Dependency& dependency) {
    if (!is_reached(dependency.before) && !is_reached(after)) link_unreached(after, dependency);
  }
  void hold(Ticket ticket);
  void release(Ticket ticket);
  // A point that follows both.
  Ticket join(Origin origin, Ticket one, Ticket other);

  // Unless it is taken, the point stops being a step.
  void skip(Ticket ticket);
  // Unless it is taken, the point loses its holds and all dependencies but `kept`.
  void cut_loose(Ticket ticket, Ticket kept = {});

  std::uint32_t add_pool(std::uint32_t capacity);
  void need_slot(Ticket taker, Ticket freer, std::uint32_t pool);
  const Pool& pool(std::uint32_t index) const { return pools_[index]; }

  void note_learnt(Origin origin, Ticket ticket) {
    if (observer_ != nullptr) observer_->on_learnt(origin, ticket);
  }

  void demand(Ticket ticket);
  std::span<const Step> enabled() const { return enabled_; }
  Step take(std::size_t index);
  void finish(Ticket ticket);

  // Null once the point is reached.
  const Point* find(Ticket ticket) const { return is_reached(ticket) ? nullptr : &at(ticket.slot); }
  Point* find(Ticket ticket) { return is_reached(ticket) ? nullptr : &at(ticket.slot); }
  bool is_reached(Ticket ticket) const {
    return !ticket || generations_[ticket.slot] != ticket.generation;
  }
  bool is_empty() const { return free_.size() == generations_.size(); }
  bool has_unreached(Mark mark) const { return marked_[static_cast<std::size_t>(mark)] > 0; }
  std::vector<Ticket> unreached() const;

 private:
  static constexpr std::uint32_t kBlockPoints = 32;
  using Block = std::array<Point, kBlockPoints>;

  Point& at(std::uint32_t slot) const {
    return (*blocks_[slot / kBlockPoints])[slot % kBlockPoints];
  }
  void link_unreached(Ticket after, const Dependency& dependency);
  bool can_run(const Point& point) const;
  void refresh(Ticket ticket);
  void refresh_pool(std::uint32_t index);
  void disable(Point& point);
  void settle();
  void reach(Ticket ticket);

  bool needs_demand_;
  Observer* observer_;
  OnReached on_reached_;
  std::vector<std::unique_ptr<Block>> blocks_;  // so that points never move
  // By slot. Most questions are about points long reached, and need nothing else of them.
  std::vector<std::uint32_t> generations_;
  std::array<std::uint32_t, static_cast<std::size_t>(Mark::meeting) + 1> marked_{};
  std::vector<std::uint32_t> free_;
  std::vector<Pool> pools_;
  std::vector<Step> enabled_;
  std::vector<Ticket> ripe_;  // a work list, since chains are too long for recursion
};

}  // namespace ranktape::sim
