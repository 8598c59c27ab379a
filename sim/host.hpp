// The order that a process's threads impose on what they issue.
//
// Threads share a lane, in which tape order holds: the autograd thread does not overtake the
// forward pass. A thread that drives a communicator of its own gets a lane of its own, so that a
// thread per GPU is not mistaken for one thread.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/cached_map.hpp"
#include "sim/graph.hpp"

namespace ranktape::sim {

class Host {
 public:
  explicit Host(Graph& graph) : graph_(graph) {}

  // What the thread's next call follows.
  Ticket gate(Origin origin, ThreadId id) {
    const Thread& thread = threads_[id];
    return graph_.join(origin, lanes_[resolve(thread.lane)].gate, thread.learnt);
  }

  // The thread blocks until the returned point is reached. The caller adds what it waits for, and
  // releases it.
  Ticket begin_wait(Origin origin, ThreadId id, Mark mark = Mark::host_wait);
  // The thread has moved on, so all that its lane does from here follows its wait.
  void end_wait(Origin origin, ThreadId id) {
    if (Thread& thread = threads_[id]; thread.wait) pass_wait(origin, thread);
  }
  void abandon_wait(ThreadId id);

  // S4: a successful query is an edge for its own thread only.
  void learn(Origin origin, ThreadId id, Ticket finished);

  // The thread issues a call on a communicator that belongs to `lane`, or so far to none.
  void drive(Origin origin, ThreadId id, std::int32_t device, std::uint32_t& lane);
  // The thread queues other work. If it drives nothing so far, it joins that GPU's driver, and is
  // not held up by another GPU's.
  void work_on(ThreadId id, std::int32_t device);
  bool is_driver(ThreadId id) { return threads_[id].is_driver; }

  // The unfinished waits that keep this lane, or this thread's lane, from issuing anything more.
  std::vector<Ticket> blockers_of_lane(std::uint32_t lane) const;
  std::vector<Ticket> blockers_of_thread(ThreadId id) const;
  bool is_blocked() const;

 private:
  struct Thread {
    std::uint32_t lane = 0;
    bool is_driver = false;
    Ticket wait;
    bool wait_is_eager = false;
    Ticket learnt;
  };

  struct Lane {
    Ticket gate;
    bool has_driver = false;
    std::uint32_t merged_into = kNoIndex;
  };

  void pass_wait(Origin origin, Thread& thread);
  std::uint32_t resolve(std::uint32_t lane) const {
    while (lanes_[lane].merged_into != kNoIndex) lane = lanes_[lane].merged_into;
    return lane;
  }

  Graph& graph_;
  CachedMap<ThreadId, Thread> threads_;
  std::vector<Lane> lanes_{1};
  CachedMap<std::int32_t, std::uint32_t> lanes_by_device_;
};

}  // namespace ranktape::sim
