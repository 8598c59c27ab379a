#include "sim/happens_before.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace ranktape {
namespace {

// PyTorch draws a device's streams from two pools of 32.
constexpr std::size_t kClockEntriesMax = 128;

std::size_t entry_of(StreamId stream) { return (stream - 1) % kClockEntriesMax; }

bool covers(HappensBefore::ClockView one, HappensBefore::ClockView other) {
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
  std::size_t events = 0;
  for (const Worker& worker : job.workers) {
    events += extents_.emplace_back(worker.tape->events.size()).size();
  }
  // About what a job needs, which saves copying them as they grow.
  nodes_.reserve(events);
  arcs_.reserve(2 * events);
}

// The graph numbers its points from 1, and that number is a ticket's generation.
HappensBefore::Node HappensBefore::node_of(Ticket ticket) {
  while (nodes_.size() <= ticket.generation) nodes_.emplace_back();
  return ticket.generation;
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
  const ClockView joined = clock_at(node.clock);
  draft_.assign(joined.begin(), joined.end());
  const std::size_t entry = entry_of(stream);
  draft_.resize(std::max(draft_.size(), entry + 1));
  draft_[entry] = std::max(draft_[entry], extent_of(origin).place);
  node.clock = keep_draft();
}

std::uint32_t HappensBefore::keep_draft() {
  entries_.insert(entries_.end(), draft_.begin(), draft_.end());
  clock_starts_.push_back(entries_.size());
  return clock_starts_.size() - 2;
}

// Most nodes share the clock of a predecessor.
std::uint32_t HappensBefore::joined_clock(const NodeState& node) {
  std::uint32_t joined = 0;
  for (std::uint32_t arc = node.first_arc; arc != 0; arc = arcs_[arc].next) {
    const NodeState& from = nodes_[arcs_[arc].from];
    if (from.process != node.process) continue;
    const ClockView so_far = clock_at(joined);
    const ClockView other = clock_at(from.clock);
    if (covers(so_far, other)) continue;
    if (covers(other, so_far)) {
      joined = from.clock;
      continue;
    }
    draft_.assign(so_far.begin(), so_far.end());
    merge(draft_, other);
    joined = keep_draft();
  }
  return joined;
}

bool HappensBefore::has_ended(ClockView clock, StreamId stream, const Extent& work) {
  return entry_of(stream) < clock.size() && clock[entry_of(stream)] >= work.place;
}

void HappensBefore::merge(Clock& into, ClockView other) {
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
