// One process's CUDA streams and events: the S rules.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/cached_map.hpp"
#include "sim/graph.hpp"

namespace ranktape::sim {

class Streams {
 public:
  explicit Streams(Graph& graph) : graph_(graph) {}

  void create(const StreamCreate& event);
  void destroy(Origin origin, StreamId id);
  void destroy_event(CudaEventId id) { events_.erase(id); }

  // Makes `point` follow what is in the stream, and what S1 puts before it.
  void follow(Ticket point, StreamId id) {
    const Stream& own = stream(id);
    graph_.depend(point, own.tail, Order::edge);
    if (own.kind != StreamKind::non_blocking) follow_implicitly(point, own);
  }
  // Makes later work in the stream follow `point`.
  void precede(Ticket point, StreamId id) { stream(id).tail = point; }

  void record_event(Origin origin, Ticket gate, const EventRecord& event);
  void wait_for_event(Origin origin, Ticket gate, const StreamWait& event);

  // S4: a point that is reached when the target's work so far has finished.
  Ticket finished(Origin origin, Target target, std::uint32_t id);

  std::int32_t device_of(StreamId id) { return stream(id).device; }

 private:
  struct Stream {
    std::int32_t device = 0;
    StreamKind kind = StreamKind::non_blocking;
    Ticket tail;
  };

  struct Device {
    std::vector<StreamId> streams;
    StreamId legacy = 0;
    Ticket orphans;           // S4: the work of destroyed streams goes on
    Ticket blocking_orphans;  // ... and S1 still holds for it
  };

  Stream& stream(StreamId id) {
    Stream* found = streams_.find(id);
    return found != nullptr ? *found : assume_stream(id);
  }
  Stream& assume_stream(StreamId id);
  void follow_implicitly(Ticket point, const Stream& own);
  Ticket add_marker(Origin origin, Ticket gate, StreamId id);

  Graph& graph_;
  CachedMap<StreamId, Stream, 8> streams_;
  CachedMap<CudaEventId, Ticket, 8> events_;
  CachedMap<std::int32_t, Device> devices_;
};

// S5, S6: how long a copy keeps its caller.
enum class CopyWait : std::uint8_t {
  none,
  for_stream,      // until the stream has drained; the copy itself may still be running
  for_copy,        // until it is complete
  maybe_for_copy,  // the same in practice, but that is not promised
};
CopyWait wait_of(const Copy& copy);

}  // namespace ranktape::sim
