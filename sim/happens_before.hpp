// What is guaranteed to precede what in one run, from the machine's edges.
//
// Vector clocks, each over one process's streams, answer most questions at once. They leave out the
// paths through other ranks, since a clock over all ranks would be dense; a search covers those.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sim/types.hpp"
#include "traces/job.hpp"

namespace ranktape {

class HappensBefore : public Observer {
 public:
  using Node = std::uint32_t;  // 0 is none

  // The steps of a Call, a Copy, a Work or an Access.
  struct Extent {
    Node begin = 0;
    Node end = 0;
    std::uint32_t place = 0;  // rises along each stream, which tape order does not in a group (G2)
  };

  // The process numbers must be those of `play`.
  explicit HappensBefore(const Job& job);

  void on_edge(Ticket before, Ticket after) override;
  void on_step_created(const Step& step) override;
  void on_reached(Ticket ticket, Origin origin) override;
  void on_learnt(Origin origin, Ticket ticket) override;

  Extent extent_of(Origin origin) const { return extents_[origin.process][origin.event]; }
  // When the node was reached, from 1. 0 if it never was.
  std::uint32_t time_of(Node node) const { return nodes_[node].time; }

  struct Lesson {
    EventIndex event = 0;
    Node node = 0;  // what the event's thread then knows to be reached
  };
  std::span<const Lesson> lessons_of(ProcessId process) const { return lessons_[process]; }

  // The latest work of each of a process's streams that has ended, by its `place`.
  // Streams can share an entry, and later work then vouches for earlier work of the other stream.
  // That can hide a race, and cannot invent one.
  using Clock = std::vector<std::uint32_t>;
  using ClockView = std::span<const std::uint32_t>;
  ClockView clock_of(Node node) const { return clock_at(nodes_[node].clock); }
  static bool has_ended(ClockView clock, StreamId stream, const Extent& work);
  static void merge(Clock& into, ClockView other);

  // Whether a path leads from any source to any target. Each node visited costs one of `budget`,
  // and when that runs out the answer is yes.
  bool is_linked(std::span<const Node> sources, std::span<const Node> targets,
                 std::uint64_t& budget) const;
  std::size_t size() const { return nodes_.size(); }

 private:
  struct NodeState {
    std::uint32_t first_arc = 0;
    std::uint32_t time = 0;
    std::uint32_t clock = 0;
    ProcessId process = kNoProcess;
  };
  // One of a node's predecessors, in a list.
  struct Arc {
    Node from = 0;
    std::uint32_t next = 0;
  };

  Node node_of(Ticket ticket);
  std::uint32_t joined_clock(const NodeState& node);
  ClockView clock_at(std::uint32_t index) const {
    return {entries_.data() + clock_starts_[index], entries_.data() + clock_starts_[index + 1]};
  }
  std::uint32_t keep_draft();

  const Job& job_;
  std::vector<NodeState> nodes_{1};
  std::vector<Arc> arcs_{1};
  std::vector<std::uint32_t> entries_;  // of all clocks, end to end; the first clock is empty
  std::vector<std::size_t> clock_starts_ = {0, 0};
  Clock draft_;
  std::vector<std::vector<Extent>> extents_;  // by process, then by event
  std::vector<std::vector<Lesson>> lessons_;
  std::uint32_t time_ = 0;
  std::uint32_t places_ = 0;
};

// The stream that an event puts work into, or 0.
StreamId stream_of(const EventBody& event);

}  // namespace ranktape
