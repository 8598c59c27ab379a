#include "sim/meetings.hpp"

#include <algorithm>
#include <utility>

#include "sim/calls.hpp"
#include "sim/communicators.hpp"

namespace ranktape::sim {
namespace {

constexpr std::size_t kSender = 0;
constexpr std::size_t kReceiver = 1;
constexpr std::size_t kStagingSlots = 8;  // M15

}  // namespace

std::int32_t MeetingState::rank_at(std::size_t seat) const {
  if (kind != MeetingKind::message) return static_cast<std::int32_t>(seat);
  return seat == kSender ? sender : receiver;
}

Ticket Meetings::attend(Member& member, const Seat& seat) {
  return is_point_to_point(seat.signature.function) ? attend_message(member, seat)
                                                    : attend_collective(member, seat);
}

// M1: by order of issue, and nothing else.
Ticket Meetings::attend_collective(Member& member, const Seat& seat) {
  Communicator& communicator = *member.communicator;
  const MeetingId id =
      find_in(communicator.collectives, member.collective_count++, MeetingKind::collective, member);
  MeetingState& meeting = meetings_[id];
  const Suppliers suppliers = suppliers_of(seat.signature, member.rank);
  if (meeting.arrived == 0) {
    meeting.first = seat.signature;
    meeting.position += member.omitted_of(Counted::collectives);
    if (suppliers == Suppliers::root) meeting.root_started = add_point(id);
    if (meeting.position == 0 && rules_.collective_connect_blocks &&
        communicator.backend == Backend::nccl && communicator.size() > 1) {
      meeting.all_issued = add_point(id);
    }
  }

  // M16
  if (suppliers == Suppliers::root) graph_.depend(seat.complete, meeting.root_started, Order::edge);
  if (suppliers == Suppliers::all) {
    graph_.depend(seat.complete, meeting.all_started, Order::edge);
  } else if (rules_.collectives_wait_for_all) {
    graph_.link(seat.complete, {meeting.all_started, OpenWait::idle_rank});
  }
  if (meeting.root_started && member.rank == meeting.first.peer) {
    graph_.depend(meeting.root_started, seat.start, Order::edge);
    graph_.release(meeting.root_started);
  }
  sit(id, member.rank, seat, is_fatal(compare_collectives(meeting.first, seat.signature)));
  return meeting.all_issued;
}

Ticket Meetings::attend_message(Member& member, const Seat& seat) {
  Communicator& communicator = *member.communicator;
  const bool is_send = seat.signature.function == Function::send;
  const MeetingId id = find_message(communicator, is_send ? member.rank : seat.signature.peer,
                                    is_send ? seat.signature.peer : member.rank, seat.signature);
  MeetingState& meeting = meetings_[id];
  const bool is_to_self = meeting.sender == meeting.receiver;
  if (meeting.arrived == 0) {
    meeting.first = seat.signature;
    meeting.position += member.omitted_of(is_send ? Counted::sends : Counted::receives,
                                          seat.signature.peer, seat.signature.tag);
    if (meeting.position == 0 && rules_.peer_connect_blocks &&
        communicator.backend == Backend::nccl && !is_to_self) {
      meeting.all_issued = add_point(id);
    }
  }

  if (is_send) {
    let_send_finish(communicator, meeting, seat);
  } else {
    graph_.depend(seat.complete, meeting.all_started, Order::edge);
  }
  const Signature& send = is_send ? seat.signature : meeting.first;
  const Signature& receive = is_send ? meeting.first : seat.signature;
  // M14: a send to oneself is a copy, and nobody checks its size.
  sit(id, is_send ? kSender : kReceiver, seat,
      !is_to_self && is_fatal(compare_message(send, receive, communicator.backend)));
  return meeting.all_issued;
}

// M13: first in, first out. P9: gloo also has tags, and receives from any source.
MeetingId Meetings::find_message(Communicator& communicator, std::int32_t sender,
                                 std::int32_t receiver, const Signature& signature) {
  const std::int32_t tag = communicator.backend == Backend::gloo ? signature.tag : 0;
  const bool is_send = signature.function == Function::send;
  const auto awaits_this = [&](const Channel& channel) {
    return !channel.unpaired.empty() && meetings_[channel.unpaired.front()].first.function ==
                                            (is_send ? Function::recv : Function::send);
  };
  const auto open_message = [&](std::uint64_t position) {
    const MeetingId id = open(MeetingKind::message, communicator, position);
    meetings_[id].sender = sender;
    meetings_[id].receiver = receiver;
    meetings_[id].tag = tag;
    return id;
  };

  if (sender == kNoPeer) {
    for (const auto& [key, channel] : communicator.channels) {
      const auto [from, to, channel_tag] = key;
      if (to == receiver && channel_tag == tag && awaits_this(channel)) {
        return find_message(communicator, from, receiver, signature);
      }
    }
    return communicator.open_receives.emplace_back(open_message(0));
  }

  Channel& channel = communicator.channels[{sender, receiver, tag}];
  if (awaits_this(channel)) {
    const MeetingId id = channel.unpaired.front();
    channel.unpaired.pop_front();
    return id;
  }
  std::vector<MeetingId>& open_receives = communicator.open_receives;
  const auto taker = std::find_if(open_receives.begin(), open_receives.end(), [&](MeetingId id) {
    return is_send && meetings_[id].receiver == receiver && meetings_[id].tag == tag;
  });
  if (taker == open_receives.end()) {
    channel.unpaired.push_back(open_message(channel.count++));
    return channel.unpaired.back();
  }
  const MeetingId id = *taker;
  open_receives.erase(taker);
  meetings_[id].sender = sender;
  meetings_[id].position = channel.count++;
  return id;
}

// M15: a finished send gives no edge from the receiver, whether it waited or not.
void Meetings::let_send_finish(Communicator& communicator, const MeetingState& meeting,
                               const Seat& seat) {
  Ticket room = meeting.all_started;
  if (rules_.send_buffer_bytes > 0 && communicator.backend == Backend::nccl) {
    Ring<Ticket>& staged = communicator.channels[{meeting.sender, meeting.receiver, 0}].staged;
    const Signature& signature = seat.signature;
    const bool is_full = staged.size() == kStagingSlots;
    if (signature.count != kUnknownCount &&
        signature.count * size_of(signature.type) <= rules_.send_buffer_bytes) {
      room = is_full ? staged.front() : Ticket{};
    }
    if (is_full) staged.pop_front();
    staged.push_back(meeting.all_started);
  }
  if (communicator.backend == Backend::nccl) {
    graph_.link(seat.complete, {room, OpenWait::unbuffered_send});
  } else {
    graph_.depend(seat.complete, room, Order::may_block);
  }
}

Meetings::Gathering Meetings::gather(Series& series, std::uint64_t position, const Member& member,
                                     Origin origin, Ticket gate) {
  const MeetingId id = find_in(series, position, MeetingKind::creation, member);
  const Ticket done = graph_.add(origin);
  graph_.depend(done, gate, Order::edge);
  graph_.depend(done, meetings_[id].all_started, Order::edge);
  sit(id, member.rank, {.call = origin, .start = gate, .complete = done}, false);
  const bool is_last = meetings_[id].arrived == meetings_[id].seats.size();
  graph_.release(done);
  return {id, done, is_last};
}

void Meetings::sit(MeetingId id, std::size_t index, const Seat& seat, bool disagrees) {
  MeetingState& meeting = meetings_[id];
  meeting.seats[index] = seat;
  graph_.find(seat.complete)->meeting = id;
  graph_.depend(meeting.all_started, seat.start, Order::edge);
  graph_.depend(meeting.all_issued, seat.issued, Order::may_block);
  if (meeting.is_broken) graph_.hold(seat.complete);
  if (disagrees) {  // M3: the outcome is undefined, so nothing may be said to follow it
    meeting.is_mismatched = true;
    break_up(meeting);
  }
  if (++meeting.arrived == meeting.seats.size()) {
    graph_.release(meeting.all_started);
    graph_.release(meeting.all_issued);
  }
}

void Meetings::break_up(MeetingState& meeting) {
  if (std::exchange(meeting.is_broken, true)) return;
  for (const Seat& seat : meeting.seats) {
    const Point* complete = graph_.find(seat.complete);
    if (complete != nullptr && complete->is_step) graph_.hold(seat.complete);  // unless aborted
  }
}

void Meetings::abort(Member& member) {
  // Ending one call lets the next start, so first make sure that none can.
  std::vector<Seat> ended;
  for (MeetingState& meeting : meetings_) {
    if (!meeting.is_live || meeting.communicator != member.communicator) continue;
    for (std::size_t index = 0; index < meeting.seats.size(); ++index) {
      Seat& seat = meeting.seats[index];
      if (meeting.kind == MeetingKind::creation || meeting.rank_at(index) != member.rank) continue;
      const Point* start = graph_.find(seat.start);
      if (start != nullptr && start->phase != Point::Phase::taken) {
        seat.is_withdrawn = true;
        break_up(meeting);
      }
      ended.push_back(seat);
    }
  }
  for (const Seat& seat : ended) {
    graph_.skip(seat.complete);
    graph_.cut_loose(seat.complete, seat.start);
    graph_.skip(seat.start);
  }
  for (const Ticket wait : std::exchange(member.host_waits, {})) graph_.cut_loose(wait);
}

void Meetings::on_reached(const Point& point) {
  MeetingState& meeting = meetings_[point.meeting];
  if (--meeting.unfinished > 0) return;
  if (observer_ != nullptr && meeting.kind != MeetingKind::creation) {
    std::vector<Origin> calls;
    calls.reserve(meeting.seats.size());
    for (const Seat& seat : meeting.seats) calls.push_back(seat.call);
    observer_->on_retired(calls);
  }
  meeting.is_live = false;
  free_.push_back(point.meeting);
}

MeetingId Meetings::find_in(Series& series, std::uint64_t position, MeetingKind kind,
                            const Member& member) {
  if (position == series.first + series.open.size()) {
    series.open.push_back(open(kind, *member.communicator, position));
  }
  const MeetingId id = series.open[position - series.first];
  // Another rank may be far ahead, and its meetings long out of the cache.
  if (const std::size_t later = position - series.first + 2; later < series.open.size()) {
    __builtin_prefetch(&meetings_[series.open[later]].seats);
    __builtin_prefetch(&meetings_[series.open[later]].all_started);
    const MeetingState& next = meetings_[series.open[later - 1]];
    __builtin_prefetch(&next.seats[member.rank].call, 1);
    __builtin_prefetch(&next.seats[member.rank].is_withdrawn, 1);
    graph_.prefetch(next.all_started);
  }
  if (meetings_[id].arrived + 1 == meetings_[id].seats.size()) {
    series.open.pop_front();  // ranks arrive in order, so the oldest fills first
    ++series.first;
  }
  return id;
}

MeetingId Meetings::open(MeetingKind kind, const Communicator& communicator,
                         std::uint64_t position) {
  if (free_.empty()) {
    free_.push_back(meetings_.size());
    meetings_.emplace_back();
  }
  const MeetingId id = free_.back();
  free_.pop_back();
  MeetingState& meeting = meetings_[id];
  std::vector<Seat> seats = std::move(meeting.seats);
  seats.assign(kind == MeetingKind::message ? 2 : communicator.members.size(), {});
  meeting = {.is_live = true, .kind = kind, .communicator = &communicator, .position = position};
  meeting.unfinished = seats.size();
  meeting.seats = std::move(seats);
  meeting.all_started = add_point(id);
  return id;
}

Ticket Meetings::add_point(MeetingId id) {
  const Ticket ticket = graph_.add({}, Mark::meeting);
  graph_.find(ticket)->meeting = id;
  ++meetings_[id].unfinished;
  return ticket;
}

}  // namespace ranktape::sim
