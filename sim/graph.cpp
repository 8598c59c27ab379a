#include "sim/graph.hpp"

#include <utility>

#include "traces/prefetch.hpp"

namespace ranktape::sim {

using Phase = Point::Phase;
using SlotUse = Point::SlotUse;

namespace {

Dependency dependency_on(Ticket before, std::uint32_t open_wait) {
  if (open_wait == 0) return {before};
  return {before, static_cast<OpenWait>(open_wait - 1)};
}

}  // namespace

Graph::Graph(bool needs_demand, Observer* observer, OnReached on_reached)
    : needs_demand_(needs_demand),
      observer_(observer),
      on_reached_(std::move(on_reached)),
      keeps_dependencies_(needs_demand) {}

void Graph::grow() {
  points_.emplace_back();
  generations_.push_back(0);
  if (keeps_dependencies_) dependencies_.emplace_back();
}

void Graph::note_dependency(std::uint32_t after, Ticket before, std::uint32_t open_wait) {
  dependencies_[after].push_back(dependency_on(before, open_wait));
  if (points_[after].is_demanded) demand(before);
}

void Graph::keep_dependencies() const {
  if (std::exchange(keeps_dependencies_, true)) return;
  dependencies_.resize(points_.size());
  for (std::uint32_t slot = 0; slot < points_.size(); ++slot) {
    arcs_.for_each(points_[slot].dependents, [&](const Arc& arc) {
      Dependencies& list = dependencies_[arc.slot];
      while (list.size() <= arc.place) list.push_back({});
      list.begin()[arc.place] = dependency_on(ticket_at(slot), arc.open_wait);
    });
  }
}

const Graph::Dependencies& Graph::dependencies_of(Ticket ticket) const {
  keep_dependencies();
  return dependencies_[ticket.slot];
}

void Graph::hold(Ticket ticket) {
  if (Point* point = find(ticket)) {
    ++point->holds;
    disable(*point);
  }
}

Ticket Graph::add_join(Origin origin, Ticket one, Ticket other) {
  const Ticket both = add(origin);
  depend(both, one, Order::edge);
  depend(both, other, Order::edge);
  release(both);
  return both;
}

void Graph::skip(Ticket ticket) {
  Point* point = find(ticket);
  if (point == nullptr || point->phase == Phase::taken) return;
  disable(*point);
  point->is_step = false;
  advance(ticket.slot);
}

void Graph::cut_loose(Ticket ticket, Ticket kept) {
  Point* point = find(ticket);
  if (point == nullptr || point->phase == Phase::taken) return;
  keep_dependencies();
  Dependencies& dependencies = dependencies_[ticket.slot];
  dependencies.erase_if([&](const Dependency& dependency) {
    const Ticket before = dependency.before;
    Point* earlier = find(before);
    if (earlier != nullptr && before != kept) {
      arcs_.erase_if(earlier->dependents, [&](const Arc& arc) { return arc.slot == ticket.slot; });
    }
    return earlier == nullptr || before != kept;
  });
  point->unmet = dependencies.size();
  point->holds = 0;
  advance(ticket.slot);
}

std::uint32_t Graph::add_pool(std::uint32_t capacity) {
  pools_.push_back({capacity});
  return pools_.size() - 1;
}

void Graph::need_slot(Ticket taker, Ticket freer, std::uint32_t pool) {
  claims_.resize(points_.size());
  claims_[taker.slot] = claims_[freer.slot] = {pool, freer};
  find(taker)->slot_use = SlotUse::takes;
  find(freer)->slot_use = SlotUse::frees;
}

void Graph::spread_demand(Ticket ticket) {
  for (std::vector<Ticket> work{ticket}; !work.empty();) {
    const Ticket next = work.back();
    work.pop_back();
    Point* point = find(next);
    if (point == nullptr || point->is_demanded) continue;
    point->is_demanded = true;
    for (const Dependency& each : dependencies_[next.slot]) work.push_back(each.before);
    if (point->is_step) refresh(next.slot);
  }
}

Step Graph::take(std::size_t index) {
  const Step step = enabled_.at(index);
  Point& point = points_[step.ticket.slot];
  disable(point);
  point.phase = Phase::taken;
  if (point.slot_use == SlotUse::takes) {
    const Claim claim = claims_[step.ticket.slot];
    pools_[claim.pool].holders.push_back(claim.freer);
    std::erase(pools_[claim.pool].contenders, step.ticket);
    refresh_pool(claim.pool);
  }
  return step;
}

void Graph::finish(Ticket ticket) {
  if (const Point* point = find(ticket); point != nullptr && point->phase == Phase::taken) {
    ripe_.push_back(ticket.slot);
    settle();
  }
}

std::vector<Ticket> Graph::unreached() const {
  std::vector<Ticket> tickets;
  if (is_empty()) return tickets;
  for (std::uint32_t slot = 0; slot < points_.size(); ++slot) {
    if (points_[slot].phase != Phase::free) tickets.push_back(ticket_at(slot));
  }
  return tickets;
}

void Graph::advance(std::uint32_t slot) {
  refresh(slot);
  if (!ripe_.empty()) settle();
}

void Graph::refresh(std::uint32_t slot) {
  const Point& point = points_[slot];
  if (point.holds == 0 && point.unmet == 0 && point.phase != Phase::taken) on_ready(slot);
}

// What a step needs besides its dependencies.
bool Graph::may_run(std::uint32_t slot) {
  const Point& point = points_[slot];
  if (point.slot_use == SlotUse::takes) {
    Pool& pool = pools_[claims_[slot].pool];
    std::erase(pool.contenders, ticket_at(slot));
    pool.contenders.push_back(ticket_at(slot));
    if (pool.holders.size() >= pool.capacity) return false;
  }
  return !needs_demand_ || point.is_demanded || point.kind == StepKind::start ||
         point.kind == StepKind::launch;
}

[[gnu::always_inline]] inline void Graph::on_ready(std::uint32_t slot) {
  Point& point = points_[slot];
  if (!point.is_step) {
    ripe_.push_back(slot);
    return;
  }
  const bool takes_slot = point.slot_use == SlotUse::takes;
  if ((takes_slot || needs_demand_) && !may_run(slot)) return disable(point);
  if (point.phase != Phase::waiting) return;
  const Point* points = points_.data();
  PooledLists<Arc>::for_first(point.dependents,
                              [&](const Arc& arc) { __builtin_prefetch(points + arc.slot, 1); });
  point.phase = Phase::enabled;
  point.place = enabled_.size();
  enabled_.push_back({point.kind, point.origin(), ticket_at(slot), takes_slot, point.stream});
  if (watcher_ != nullptr) watcher_->on_enabled(enabled_.back());
}

void Graph::refresh_pool(std::uint32_t index) {
  for (const Ticket contender : std::exchange(pools_[index].contenders, {})) {
    if (!is_reached(contender)) refresh(contender.slot);
  }
}

void Graph::disable(Point& point) {
  if (point.phase != Phase::enabled) return;
  point.phase = Phase::waiting;
  if (point.place + 1 != enabled_.size()) {
    points_[enabled_.back().ticket.slot].place = point.place;
    enabled_[point.place] = enabled_.back();
  }
  enabled_.pop_back();
  if (watcher_ != nullptr) watcher_->on_disabled(point.place);
}

[[gnu::always_inline]] inline void Graph::reach(std::uint32_t slot) {
  Point& point = points_[slot];
  const Ticket ticket = ticket_at(slot);
  prefetch_after(point, 8);
  point.phase = Phase::free;
  generations_[slot] = 0;
  if (point.mark != Mark::none) --marked_[static_cast<std::size_t>(point.mark)];
  if (observer_ != nullptr) observer_->on_reached(ticket, point.origin());
  if (point.meeting != kNoIndex) on_reached_(point);
  arcs_.for_each(point.dependents, [&](const Arc& arc) {
    Point& later = points_[arc.slot];
    if (--later.unmet == 0 && later.holds == 0) on_ready(arc.slot);
  });
  if (point.slot_use == SlotUse::frees) {
    std::erase(pools_[claims_[slot].pool].holders, ticket);
    refresh_pool(claims_[slot].pool);
  }
  arcs_.clear(point.dependents);
  if (keeps_dependencies_) dependencies_[slot].clear();
  free_.give_back(slot);
}

void Graph::settle() {
  while (!ripe_.empty()) {
    const std::uint32_t slot = ripe_.back();
    ripe_.pop_back();
    if (points_[slot].phase != Phase::free) reach(slot);
  }
}

}  // namespace ranktape::sim
