#include "sim/streams.hpp"

namespace ranktape::sim {
namespace {

// S1, S2: the streams that synchronise with the legacy stream.
bool is_blocking(StreamKind kind) {
  return kind == StreamKind::blocking || kind == StreamKind::per_thread;
}

bool is_host(Memory memory) { return memory == Memory::pinned || memory == Memory::pageable; }

}  // namespace

void Streams::create(const StreamCreate& event) {
  if (streams_.find(event.stream) != nullptr) return;
  streams_[event.stream] = {event.device, event.kind};
  Device& device = devices_[event.device];
  device.streams.push_back(event.stream);
  if (event.kind == StreamKind::legacy) device.legacy = event.stream;
}

void Streams::destroy(Origin origin, StreamId id) {
  const Stream ended = stream(id);
  Device& device = devices_[ended.device];
  device.orphans = graph_.join(origin, device.orphans, ended.tail);
  if (is_blocking(ended.kind)) {
    device.blocking_orphans = graph_.join(origin, device.blocking_orphans, ended.tail);
  }
  if (device.legacy == id) device.legacy = 0;
  std::erase(device.streams, id);
  streams_.erase(id);
}

// S1
void Streams::follow_implicitly(Ticket point, const Stream& own) {
  const Device& device = devices_[own.device];
  if (own.kind == StreamKind::legacy) {
    graph_.depend(point, device.blocking_orphans, Order::edge);
    for (const StreamId other : device.streams) {
      if (is_blocking(stream(other).kind)) graph_.depend(point, stream(other).tail, Order::edge);
    }
  } else if (device.legacy != 0) {
    graph_.depend(point, stream(device.legacy).tail, Order::edge);
  }
}

void Streams::record_event(Origin origin, Ticket gate, const EventRecord& event) {
  const Ticket marker = add_marker(origin, gate, event.stream);
  events_[event.event] = marker;
  graph_.release(marker);
}

// S3: the wait binds to the record of this moment. With none, it does nothing, not even what S1
// makes of an operation in the legacy stream.
void Streams::wait_for_event(Origin origin, Ticket gate, const StreamWait& event) {
  const Ticket record = finished(origin, Target::event, event.event);
  if (!record) return;
  const Ticket marker = add_marker(origin, gate, event.stream);
  graph_.depend(marker, record, Order::edge);
  graph_.release(marker);
}

Ticket Streams::finished(Origin origin, Target target, std::uint32_t id) {
  if (target == Target::event) {
    const Ticket* record = events_.find(id);
    return record == nullptr ? Ticket{} : *record;
  }
  const Ticket point = graph_.add(origin);
  if (target == Target::stream) {
    follow(point, id);
  } else {
    const Device& device = devices_[static_cast<std::int32_t>(id)];
    graph_.depend(point, device.orphans, Order::edge);
    for (const StreamId each : device.streams) graph_.depend(point, stream(each).tail, Order::edge);
  }
  graph_.release(point);
  return point;
}

// Evidence that does not describe its streams gets the kind that implies least.
Streams::Stream& Streams::assume_stream(StreamId id) {
  create({.stream = id});
  return streams_[id];
}

Ticket Streams::add_marker(Origin origin, Ticket gate, StreamId id) {
  const Ticket marker = graph_.add(origin);
  follow(marker, id);
  graph_.depend(marker, gate, Order::edge);
  precede(marker, id);
  return marker;
}

CopyWait wait_of(const Copy& copy) {
  if (is_host(copy.from) && is_host(copy.to)) return CopyWait::for_copy;
  if (copy.is_async) return copy.to == Memory::pageable ? CopyWait::maybe_for_copy : CopyWait::none;
  if (copy.from == Memory::pageable) return CopyWait::for_stream;
  return is_host(copy.from) || is_host(copy.to) ? CopyWait::for_copy : CopyWait::none;
}

}  // namespace ranktape::sim
