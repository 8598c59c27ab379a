// What one process's events do: groups, launches and host waits (the G rules).
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "sim/communicators.hpp"
#include "sim/host.hpp"
#include "sim/streams.hpp"

namespace ranktape::sim {

// What all processes share.
struct Shared {
  Shared(const Rules& chosen, bool needs_demand, Observer* observer)
      : rules(chosen),
        graph(needs_demand, observer, [this](const Point& point) { meetings.on_reached(point); }),
        meetings(graph, rules, observer),
        communicators(meetings) {}

  Rules rules;
  Graph graph;
  Meetings meetings;
  Communicators communicators;
};

class ProcessState {
 public:
  explicit ProcessState(Shared& shared)
      : shared_(shared), graph_(shared.graph), host_(graph_), streams_(graph_) {}

  Outcome submit(Origin origin, ThreadId thread, const EventBody& event);

  Host& host() { return host_; }
  const Host& host() const { return host_; }
  Streams& streams() { return streams_; }

 private:
  struct Queued {
    Origin origin;
    Member* member = nullptr;
    Call call;
  };

  // G1: per thread.
  struct Group {
    std::uint32_t depth = 0;
    Result error = Result::success;
    bool is_from_graph = false;  // C7: NCCL connected for its calls when they were captured
    std::vector<Queued> calls;
    std::vector<std::pair<Origin, EventBody>> creations;
  };

  // What the launches of one group have in common.
  struct Launches {
    ShortList<Ticket, 2> kernels;  // their beginnings, still held
    std::vector<Dependency> connections;
    Ticket queue_room;
    bool is_connected = false;
    ShortList<Dependency, 1> host_waits;
  };

  struct Device {
    Ticket last_launch;
    Ticket last_collective;
    Ring<Ticket> slot_holders;  // where slots go in order: the ends of the latest launches
    std::uint32_t pool = kNoIndex;
    std::map<std::uint64_t, std::int32_t> ranks_by_key;
    bool has_two_ranks = false;  // O3: of one communicator, so its kernels must run side by side
  };

  Outcome call(const Call& event);
  Outcome create(const EventBody& event);
  Outcome end_group(bool launches);
  Outcome end_comm(const CommEnd& event);
  Outcome copy(const Copy& event);
  Outcome fail(Result error);
  Outcome flush(Group& group);
  Outcome run_creations(const Group& group);
  Outcome run_launches(std::vector<Queued>& calls, bool is_connected);
  void launch(std::span<const Queued> calls, Launches& made);
  void share_device(Device& device, Ticket begin, Ticket end, bool has_collective);
  void run_on_host(Member& member, const Call& event);
  Ticket add_work(StreamId stream);
  Outcome wait_for(std::span<const Ticket> targets, Order order);
  Outcome wait_for(Ticket target, Order order) { return wait_for({&target, 1}, order); }
  Outcome wait_for(std::span<const Dependency> targets);
  void work_on(StreamId stream) {
    if (stream != 0 && !host_.is_driver(thread_))
      host_.work_on(thread_, streams_.device_of(stream));
  }
  Ticket gate() { return host_.gate(origin_, thread_); }

  Shared& shared_;
  Graph& graph_;
  Host host_;
  Streams streams_;
  CachedMap<CommId, Member*> members_;
  CachedMap<ThreadId, Group> groups_;
  CachedMap<std::int32_t, Device> devices_;
  std::unordered_map<EventIndex, Ticket> host_calls_;  // gloo's, until they are known to be over

  // Of the event being submitted.
  Origin origin_;
  ThreadId thread_ = 0;
};

}  // namespace ranktape::sim
