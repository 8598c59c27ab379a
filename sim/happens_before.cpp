#include "sim/happens_before.hpp"

#include <algorithm>
#include <unordered_set>

namespace ranktape {
namespace {

// PyTorch draws a device's streams from two pools of 32.
constexpr std::size_t kClockEntriesMax = 128;

std::size_t entry_of(StreamId stream) { return (stream - 1) % kClockEntriesMax; }

bool covers(const HappensBefore::Clock& one, const HappensBefore::Clock& other) {
  return one.size() >= other.size() &&
         std::equal(other.begin(), other.end(), one.begin(), std::less_equal{});
}

}  // namespace

StreamId stream_of(const EventBody& event) {
  return std::visit(Overloaded{[](const Call& made) { return made.stream; },
                               [](const Copy& made) { return made.stream; },
                               [](const Work& made) { return made.stream; },
                               [](const Access& made) { return made.stream; },
                               [](const auto&) { return StreamId{0}; }},
                    event);
}

HappensBefore::HappensBefore(const Job& job) : job_(job), lessons_(job.workers.size()) {
  for (const Worker& worker : job.workers) extents_.emplace_back(worker.tape->events.size());
}

HappensBefore::Node HappensBefore::node_of(Ticket ticket) {
  if (by_ticket_.size() <= ticket.slot) by_ticket_.resize(ticket.slot + 1);
  std::vector<Node>& generations = by_ticket_[ticket.slot];
  if (generations.size() < ticket.generation) generations.resize(ticket.generation);
  Node& node = generations[ticket.generation - 1];
  if (node == 0) {
    node = nodes_.size();
    nodes_.emplace_back();
  }
  return node;
}

void HappensBefore::on_edge(Ticket before, Ticket after) {
  const Node from = node_of(before);
  NodeState& to = nodes_[node_of(after)];
  arcs_.push_back({from, to.first_arc});
  to.first_arc = arcs_.size() - 1;
}

void HappensBefore::on_step_created(const Step& step) {
  Extent& extent = extents_[step.origin.process][step.origin.event];
  if (step.kind == StepKind::start || step.kind == StepKind::work) {
    extent.begin = node_of(step.ticket);
  }
  if (step.kind == StepKind::complete || step.kind == StepKind::work) {
    extent.end = node_of(step.ticket);
    extent.place = ++places_;
  }
}

void HappensBefore::on_learnt(Origin origin, Ticket ticket) {
  lessons_[origin.process].push_back({origin.event, node_of(ticket)});
}

void HappensBefore::on_reached(Ticket ticket, Origin origin) {
  const Node id = node_of(ticket);
  NodeState& node = nodes_[id];
  node.time = ++time_;
  if (!origin) return;
  node.process = origin.process;
  node.clock = joined_clock(node);
  if (extent_of(origin).end != id) return;
  const StreamId stream = stream_of(job_.workers[origin.process].tape->events[origin.event].body);
  if (stream == 0) return;
  Clock clock = clocks_[node.clock];
  const std::size_t entry = entry_of(stream);
  clock.resize(std::max(clock.size(), entry + 1));
  clock[entry] = std::max(clock[entry], extent_of(origin).place);
  node.clock = clocks_.size();
  clocks_.push_back(std::move(clock));
}

// Most nodes share the clock of a predecessor.
std::uint32_t HappensBefore::joined_clock(const NodeState& node) {
  std::uint32_t joined = 0;
  for (std::uint32_t arc = node.first_arc; arc != 0; arc = arcs_[arc].next) {
    const NodeState& from = nodes_[arcs_[arc].from];
    if (from.process != node.process || covers(clocks_[joined], clocks_[from.clock])) continue;
    if (covers(clocks_[from.clock], clocks_[joined])) {
      joined = from.clock;
      continue;
    }
    Clock both = clocks_[joined];
    merge(both, clocks_[from.clock]);
    joined = clocks_.size();
    clocks_.push_back(std::move(both));
  }
  return joined;
}

bool HappensBefore::has_ended(const Clock& clock, StreamId stream, const Extent& work) {
  return entry_of(stream) < clock.size() && clock[entry_of(stream)] >= work.place;
}

void HappensBefore::merge(Clock& into, const Clock& other) {
  into.resize(std::max(into.size(), other.size()));
  for (std::size_t entry = 0; entry < other.size(); ++entry) {
    into[entry] = std::max(into[entry], other[entry]);
  }
}

bool HappensBefore::is_linked(std::span<const Node> sources, std::span<const Node> targets,
                              std::uint64_t& budget) const {
  // Nothing that was reached before every source can follow one.
  std::uint32_t earliest = ~std::uint32_t{0};
  for (const Node source : sources) {
    if (time_of(source) != 0) earliest = std::min(earliest, time_of(source));
  }
  std::unordered_set<Node> seen;
  for (std::vector<Node> work(targets.begin(), targets.end()); !work.empty();) {
    const Node node = work.back();
    work.pop_back();
    if (time_of(node) < earliest || !seen.insert(node).second) continue;
    if (budget == 0 || std::find(sources.begin(), sources.end(), node) != sources.end())
      return true;
    --budget;
    for (std::uint32_t arc = nodes_[node].first_arc; arc != 0; arc = arcs_[arc].next) {
      work.push_back(arcs_[arc].from);
    }
  }
  return false;
}

}  // namespace ranktape
