// The dependency graph under the machine. It knows nothing of NCCL or CUDA.
//
// A point is reached once all that it depends on is, and no hold is left on it. A point that is
// a step must also be taken and finished by the driver. A reached point's storage is reused, so
// memory follows the unfinished work and not the history.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "sim/free_slots.hpp"
#include "sim/pooled_lists.hpp"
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

// From a point to one that depends on it.
struct Arc {
  std::uint32_t slot = 0;
  std::uint32_t place : 28 = 0;     // among that point's dependencies
  std::uint32_t open_wait : 4 = 0;  // 0 for none, and otherwise 1 more than the OpenWait
};

// One cache line: with many ranks in flight, memory is what the machine waits for.
struct alignas(kCacheLineBytes) Point {
  enum class Phase : std::uint8_t { free, waiting, enabled, taken };
  enum class SlotUse : std::uint8_t { none, takes, frees };

  Origin origin() const { return {process, event}; }

  EventIndex event = 0;
  ProcessId process = kNoProcess;
  StreamId stream = 0;
  std::uint32_t meeting = kNoIndex;
  std::uint32_t unmet = 0;
  // Its index among the enabled steps. Until it is released, the place of its next dependency.
  std::uint32_t place = 0;
  bool is_step = false;
  StepKind kind = StepKind::work;
  Mark mark = Mark::none;
  Phase phase = Phase::free;
  SlotUse slot_use = SlotUse::none;
  bool is_demanded = false;
  std::uint16_t holds = 0;
  PooledLists<Arc>::List dependents;
};
static_assert(sizeof(Point) == kCacheLineBytes);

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
  using Dependencies = ShortList<Dependency, 4>;

  Graph(bool needs_demand, Observer* observer, OnReached on_reached);

  // A new point has one hold, to be released once its dependencies are added.
  Ticket add(Origin origin, Mark mark = Mark::none) {
    const std::uint32_t slot = free_.take();
    if (slot == points_.size()) grow();
    points_[slot] = {.event = origin.event,
                     .process = origin.process,
                     .mark = mark,
                     .phase = Point::Phase::waiting,
                     .holds = 1};
    if (mark != Mark::none) ++marked_[static_cast<std::size_t>(mark)];
    if (++latest_generation_ == 0) latest_generation_ = 1;
    return {slot, generations_[slot] = latest_generation_};
  }
  Ticket add_step(StepKind kind, Origin origin, StreamId stream) {
    const Ticket ticket = add(origin);
    Point& point = points_[ticket.slot];
    point.is_step = true;
    point.kind = kind;
    point.stream = stream;
    if (observer_ != nullptr) observer_->on_step_created({kind, origin, ticket, false, stream});
    return ticket;
  }
  void depend(Ticket after, Ticket before, Order order) {
    if (!before) return;
    if (observer_ != nullptr && order == Order::edge && !is_reached(after)) {
      observer_->on_edge(before, after);
    }
    if (!is_reached(before) && !is_reached(after)) connect(after.slot, before, 0);
  }
  // A dependency that may block, and gives no edge.
  void link(Ticket after, const Dependency& dependency) {
    if (is_reached(dependency.before) || is_reached(after)) return;
    const std::optional<OpenWait>& wait = dependency.open_wait;
    connect(after.slot, dependency.before, wait ? static_cast<std::uint32_t>(*wait) + 1 : 0);
  }
  void hold(Ticket ticket);
  void release(Ticket ticket) {
    Point* point = find(ticket);
    if (point != nullptr && point->holds > 0 && --point->holds == 0 && point->unmet == 0) {
      advance(ticket.slot);
    }
  }
  // A point that follows both.
  Ticket join(Origin origin, Ticket one, Ticket other) {
    if (!one || one == other) return other;
    return other ? add_join(origin, one, other) : one;
  }

  // Unless it is taken, the point stops being a step.
  void skip(Ticket ticket);
  // Unless it is taken, the point loses its holds and all dependencies but `kept`.
  void cut_loose(Ticket ticket, Ticket kept = {});

  std::uint32_t add_pool(std::uint32_t capacity);
  void need_slot(Ticket taker, Ticket freer, std::uint32_t pool);
  // Of a point that takes or frees a slot.
  const Pool& pool_of(Ticket ticket) const { return pools_[claims_[ticket.slot].pool]; }

  void note_learnt(Origin origin, Ticket ticket) {
    if (observer_ != nullptr) observer_->on_learnt(origin, ticket);
  }

  void demand(Ticket ticket) {
    if (needs_demand_) spread_demand(ticket);
  }
  std::span<const Step> enabled() const { return enabled_; }
  void watch_enabled(EnabledWatcher* watcher) { watcher_ = watcher; }
  Step take(std::size_t index);
  void finish(Ticket ticket);

  // Null once the point is reached. Valid until the next point is added.
  const Point* find(Ticket ticket) const {
    return is_reached(ticket) ? nullptr : &points_[ticket.slot];
  }
  Point* find(Ticket ticket) { return is_reached(ticket) ? nullptr : &points_[ticket.slot]; }
  bool is_reached(Ticket ticket) const {
    return !ticket || generations_[ticket.slot] != ticket.generation;
  }
  void prefetch(Ticket ticket) const { __builtin_prefetch(&points_[ticket.slot], 1); }
  bool is_empty() const { return free_.taken() == 0; }
  // For any mark but `none`.
  bool has_unreached(Mark mark) const { return marked_[static_cast<std::size_t>(mark)] > 0; }
  std::vector<Ticket> unreached() const;
  // Of an unreached point, in the order of their adding. Some may be reached.
  const Dependencies& dependencies_of(Ticket ticket) const;

 private:
  struct Claim {
    std::uint32_t pool = 0;
    Ticket freer;
  };

  Ticket ticket_at(std::uint32_t slot) const { return {slot, generations_[slot]}; }
  void grow();
  Ticket add_join(Origin origin, Ticket one, Ticket other);
  void connect(std::uint32_t after, Ticket before, std::uint32_t open_wait) {
    Point& later = points_[after];
    arcs_.push_back(points_[before.slot].dependents, {after, later.place++, open_wait});
    ++later.unmet;
    if (keeps_dependencies_) note_dependency(after, before, open_wait);
  }
  void note_dependency(std::uint32_t after, Ticket before, std::uint32_t open_wait);
  void keep_dependencies() const;
  void spread_demand(Ticket ticket);
  void advance(std::uint32_t slot);
  void refresh(std::uint32_t slot);
  void on_ready(std::uint32_t slot);
  bool may_run(std::uint32_t slot);
  void refresh_pool(std::uint32_t index);
  void disable(Point& point);
  void settle();
  void reach(std::uint32_t slot);

  bool needs_demand_;
  Observer* observer_;
  EnabledWatcher* watcher_ = nullptr;
  OnReached on_reached_;
  std::vector<Point> points_;
  // By slot, or 0. Most questions are about points long reached, and need nothing else of them.
  std::vector<std::uint32_t> generations_;
  std::uint32_t latest_generation_ = 0;
  PooledLists<Arc> arcs_;
  // By slot. A run that meets no trouble never looks back, so these are kept from the first look
  // on.
  mutable std::vector<Dependencies> dependencies_;
  mutable bool keeps_dependencies_;
  std::array<std::uint32_t, static_cast<std::size_t>(Mark::meeting) + 1> marked_{};
  FreeSlots free_;
  std::vector<Pool> pools_;
  std::vector<Claim> claims_;  // by slot
  std::vector<Step> enabled_;
  std::vector<std::uint32_t> ripe_;  // a work list, since chains are too long for recursion
};

}  // namespace ranktape::sim
