// Pairs the calls of different ranks, and makes each wait for the others: the M rules.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "sim/graph.hpp"
#include "sim/rules.hpp"

namespace ranktape::sim {

struct Communicator;
struct Member;
struct Series;

using MeetingId = std::uint32_t;

// One rank's call.
struct Seat {
  Origin call;
  Signature signature;
  Ticket issued;  // the host has made the call
  Ticket start;
  Ticket complete;
  bool is_withdrawn = false;  // C4: aborted before it started
};

struct MeetingState {
  bool is_live = false;
  MeetingKind kind = MeetingKind::collective;
  const Communicator* communicator = nullptr;
  std::uint64_t position = 0;
  std::vector<Seat> seats;  // by rank; for a message, the sender's and the receiver's
  std::int32_t sender = kNoPeer;
  std::int32_t receiver = kNoPeer;
  std::int32_t tag = 0;
  Signature first;  // of the first call to arrive
  std::uint32_t arrived = 0;
  std::uint32_t unfinished = 0;
  bool is_mismatched = false;
  bool is_broken = false;  // no call of it can complete any more

  // Each is held until the calls that it stands for have arrived.
  Ticket all_started;
  Ticket root_started;
  Ticket all_issued;

  // kNoPeer for the sender of a receive from any source.
  std::int32_t rank_at(std::size_t seat) const;
};

class Meetings {
 public:
  Meetings(Graph& graph, const Rules& rules, Observer* observer)
      : graph_(graph), rules_(rules), observer_(observer) {}

  // Seats a call, whose `start` and `complete` the caller still holds. The result is what the
  // host must wait for while NCCL connects (M17), if anything.
  Ticket attend(Member& member, const Seat& seat);

  // A meeting of hosts alone, such as a communicator's creation.
  struct Gathering {
    MeetingId meeting = 0;
    Ticket done;
    bool is_last = false;
  };
  Gathering gather(Series& series, std::uint64_t position, const Member& member, Origin origin,
                   Ticket gate);

  // C4: the member's unfinished calls end without a result. Its peers go on waiting.
  void abort(Member& member);

  void on_reached(const Point& point);

  const std::deque<MeetingState>& all() const { return meetings_; }

 private:
  MeetingId open(MeetingKind kind, const Communicator& communicator, std::uint64_t position);
  MeetingId find_in(Series& series, std::uint64_t position, MeetingKind kind, const Member& member);
  Ticket add_point(MeetingId id);
  Ticket attend_collective(Member& member, const Seat& seat);
  Ticket attend_message(Member& member, const Seat& seat);
  MeetingId find_message(Communicator& communicator, std::int32_t sender, std::int32_t receiver,
                         const Signature& signature);
  void let_send_finish(Communicator& communicator, const MeetingState& meeting, const Seat& seat);
  void sit(MeetingId id, std::size_t index, const Seat& seat, bool disagrees);
  void break_up(MeetingState& meeting);

  Graph& graph_;
  const Rules& rules_;
  Observer* observer_;
  std::deque<MeetingState> meetings_;
  std::vector<MeetingId> free_;
};

}  // namespace ranktape::sim
