#include "sim/graph.hpp"

#include <utility>

namespace ranktape::sim {

using Phase = Point::Phase;

namespace {

// With many ranks in flight, waiting for memory is half of the machine's time.
void prefetch(const Point& point) {
  constexpr std::size_t kLineBytes = 64;
  const auto* bytes = reinterpret_cast<const char*>(&point);
  for (std::size_t at = 0; at < sizeof point; at += kLineBytes) __builtin_prefetch(bytes + at, 1);
  __builtin_prefetch(bytes + sizeof point - 1, 1);
}

}  // namespace

Graph::Graph(bool needs_demand, Observer* observer, OnReached on_reached)
    : needs_demand_(needs_demand), observer_(observer), on_reached_(std::move(on_reached)) {}

Ticket Graph::add(Origin origin, Mark mark) {
  if (free_.empty()) {
    if (generations_.size() % kBlockPoints == 0) blocks_.push_back(std::make_unique<Block>());
    free_.push_back(generations_.size());
    generations_.push_back(1);
  }
  const std::uint32_t slot = free_.back();
  free_.pop_back();
  if (constexpr std::size_t kAhead = 6; free_.size() >= kAhead) {
    prefetch(at(free_[free_.size() - kAhead]));
  }
  Point& point = at(slot);
  point.origin = origin;
  point.step = std::optional<StepKind>();
  point.mark = mark;
  point.meeting = point.pool = kNoIndex;
  point.phase = Phase::waiting;
  point.is_demanded = false;
  point.holds = 1;
  point.unmet = 0;
  point.slot_until = {};
  ++marked_[static_cast<std::size_t>(mark)];
  return {slot, generations_[slot]};
}

Ticket Graph::add_step(StepKind kind, Origin origin) {
  const Ticket ticket = add(origin);
  find(ticket)->step = kind;
  if (observer_ != nullptr) observer_->on_step_created({kind, origin, ticket});
  return ticket;
}

void Graph::link_unreached(Ticket after, const Dependency& dependency) {
  Point& later = at(after.slot);
  at(dependency.before.slot).dependents.push_back(after);
  later.dependencies.push_back(dependency);
  ++later.unmet;
  if (later.is_demanded) demand(dependency.before);
}

void Graph::hold(Ticket ticket) {
  if (Point* point = find(ticket)) {
    ++point->holds;
    refresh(ticket);
  }
}

void Graph::release(Ticket ticket) {
  if (Point* point = find(ticket); point != nullptr && point->holds > 0) {
    --point->holds;
    refresh(ticket);
    settle();
  }
}

Ticket Graph::join(Origin origin, Ticket one, Ticket other) {
  if (!one || one == other) return other;
  if (!other) return one;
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
  point->step.reset();
  refresh(ticket);
  settle();
}

void Graph::cut_loose(Ticket ticket, Ticket kept) {
  Point* point = find(ticket);
  if (point == nullptr || point->phase == Phase::taken) return;
  point->dependencies.erase_if([&](const Dependency& dependency) {
    const Ticket before = dependency.before;
    Point* earlier = find(before);
    if (earlier != nullptr && before != kept) {
      earlier->dependents.erase_if([&](Ticket each) { return each == ticket; });
    }
    return earlier == nullptr || before != kept;
  });
  point->unmet = point->dependencies.size();
  point->holds = 0;
  refresh(ticket);
  settle();
}

std::uint32_t Graph::add_pool(std::uint32_t capacity) {
  pools_.push_back({capacity});
  return pools_.size() - 1;
}

void Graph::need_slot(Ticket taker, Ticket freer, std::uint32_t pool) {
  find(taker)->pool = find(freer)->pool = pool;
  find(taker)->slot_until = freer;
}

void Graph::demand(Ticket ticket) {
  if (!needs_demand_) return;
  for (std::vector<Ticket> work{ticket}; !work.empty();) {
    const Ticket next = work.back();
    work.pop_back();
    Point* point = find(next);
    if (point == nullptr || point->is_demanded) continue;
    point->is_demanded = true;
    for (const Dependency& dependency : point->dependencies) work.push_back(dependency.before);
    if (point->step) refresh(next);
  }
}

Step Graph::take(std::size_t index) {
  const Step step = enabled_.at(index);
  Point& point = *find(step.ticket);
  disable(point);
  point.phase = Phase::taken;
  if (point.slot_until) {
    Pool& pool = pools_[point.pool];
    pool.holders.push_back(point.slot_until);
    std::erase(pool.contenders, step.ticket);
    refresh_pool(point.pool);
  }
  return step;
}

void Graph::finish(Ticket ticket) {
  if (const Point* point = find(ticket); point != nullptr && point->phase == Phase::taken) {
    ripe_.push_back(ticket);
    settle();
  }
}

std::vector<Ticket> Graph::unreached() const {
  std::vector<Ticket> tickets;
  for (std::uint32_t slot = 0; slot < generations_.size(); ++slot) {
    if (at(slot).phase != Phase::free) tickets.push_back({slot, generations_[slot]});
  }
  return tickets;
}

bool Graph::can_run(const Point& point) const {
  if (point.holds > 0 || point.unmet > 0) return false;
  if (point.slot_until && pools_[point.pool].holders.size() >= pools_[point.pool].capacity) {
    return false;
  }
  return !needs_demand_ || point.is_demanded || point.step == StepKind::start ||
         point.step == StepKind::launch;
}

void Graph::refresh(Ticket ticket) {
  Point* point = find(ticket);
  if (point == nullptr || point->phase == Phase::taken) return;
  const bool is_ready = point->holds == 0 && point->unmet == 0;
  if (!point->step) {
    if (!is_ready) return;
    ripe_.push_back(ticket);
    for (const Ticket after : point->dependents) prefetch(at(after.slot));
    return;
  }
  if (point->slot_until && is_ready) {
    std::vector<Ticket>& contenders = pools_[point->pool].contenders;
    std::erase(contenders, ticket);
    contenders.push_back(ticket);
  }
  if (!can_run(*point)) {
    disable(*point);
  } else if (point->phase == Phase::waiting) {
    point->phase = Phase::enabled;
    point->enabled_index = enabled_.size();
    for (const Ticket after : point->dependents) prefetch(at(after.slot));
    enabled_.push_back({*point->step, point->origin, ticket, static_cast<bool>(point->slot_until)});
  }
}

void Graph::refresh_pool(std::uint32_t index) {
  for (const Ticket contender : std::exchange(pools_[index].contenders, {})) refresh(contender);
}

void Graph::disable(Point& point) {
  if (point.phase != Phase::enabled) return;
  point.phase = Phase::waiting;
  find(enabled_.back().ticket)->enabled_index = point.enabled_index;
  enabled_[point.enabled_index] = enabled_.back();
  enabled_.pop_back();
}

void Graph::settle() {
  while (!ripe_.empty()) {
    const Ticket ticket = ripe_.back();
    ripe_.pop_back();
    if (!is_reached(ticket)) reach(ticket);
  }
}

void Graph::reach(Ticket ticket) {
  Point& point = at(ticket.slot);
  point.phase = Phase::free;
  if (++generations_[ticket.slot] == 0) generations_[ticket.slot] = 1;
  --marked_[static_cast<std::size_t>(point.mark)];
  if (observer_ != nullptr) observer_->on_reached(ticket, point.origin);
  if (point.meeting != kNoIndex) on_reached_(point);
  for (const Ticket after : point.dependents) {
    if (Point* later = find(after); later != nullptr && --later->unmet == 0) refresh(after);
  }
  if (point.pool != kNoIndex && !point.slot_until) {
    std::erase(pools_[point.pool].holders, ticket);
    refresh_pool(point.pool);
  }
  point.dependents.clear();
  point.dependencies.clear();
  free_.push_back(ticket.slot);
}

}  // namespace ranktape::sim
