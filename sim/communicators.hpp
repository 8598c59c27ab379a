// Who belongs to which communicator: creation, splitting and shrinking (C1-C6, O1).
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "sim/meetings.hpp"
#include "sim/ring.hpp"

namespace ranktape::sim {

struct Communicator;

// One process's handle on a communicator. What each call needs comes first.
struct Member {
  Communicator* communicator = nullptr;
  CommId comm = 0;
  std::int32_t rank = -1;  // a split gives it later
  std::int32_t device = -1;
  std::uint32_t lane = kNoIndex;
  bool is_blocking = true;
  bool is_finalized = false;
  bool has_ended = false;
  ProcessId process = kNoProcess;
  Ticket created;
  std::uint64_t collective_count = 0;
  Ring<Ticket> launches;           // the ends of the latest, oldest first
  std::vector<Ticket> host_waits;  // those that an abort would end; some may be over

  std::uint64_t gpu = 0;
  Origin creation;
  ThreadId creator = 0;
  std::uint32_t split_count = 0;
  // Calls that its tape has left out so far. They only add to the numbers of later ones.
  std::map<std::tuple<Counted, std::int32_t, std::int32_t>, std::uint64_t> omitted;  // peer, tag
  std::map<std::uint64_t, std::uint32_t> shrink_counts;  // by the hash of the exclusions (C6)

  bool is_usable() const;
  std::uint64_t omitted_of(Counted what, std::int32_t peer = 0, std::int32_t tag = 0) const {
    const auto found = omitted.find({what, peer, tag});
    return found == omitted.end() ? 0 : found->second;
  }
};

// M13: the messages from one rank to another, with one tag.
struct Channel {
  Ring<MeetingId> unpaired;  // all sends, or all receives
  std::uint64_t count = 0;
  Ring<Ticket> staged;  // M15: when each of the latest messages leaves the staging buffer
};

// Meetings that each rank joins in the same order.
struct Series {
  std::uint64_t first = 0;  // the position of open.front()
  Ring<MeetingId> open;
};

struct Communicator {
  using ChannelKey = std::tuple<std::int32_t, std::int32_t, std::int32_t>;  // from, to, tag

  std::uint32_t index = 0;
  std::uint64_t key = 0;
  Backend backend = Backend::nccl;
  Result result = Result::success;
  std::vector<Member*> members;  // by rank; null until that rank has joined
  Series creation;
  Series splits;
  Series collectives;
  std::map<ChannelKey, Channel> channels;
  std::vector<MeetingId> open_receives;  // P9: from any source, and not yet paired

  std::int32_t size() const { return static_cast<std::int32_t>(members.size()); }
};

class Communicators {
 public:
  explicit Communicators(Meetings& meetings) : meetings_(meetings) {}

  // The host's call, made after `gate`.
  struct Request {
    Origin origin;
    ThreadId thread = 0;
    Ticket gate;
  };

  Result check(ProcessId process, const EventBody& creation) const;
  // `creation` is a CommCreate, CommSplit or CommShrink that passed `check`. The result is reached
  // when every rank that takes part has made its call.
  Ticket create(const Request& request, const EventBody& creation);
  void bind(ProcessId process, const CommBound& bound);

  Member* find(ProcessId process, CommId comm) const;
  const Communicator& at(std::uint32_t index) const { return communicators_.at(index); }

 private:
  struct SplitCall {
    Member* child = nullptr;
    std::int32_t key = 0;
    std::int32_t parent_rank = 0;
  };

  Ticket join(const Request& request, const CommCreate& event);
  Ticket split(const Request& request, const CommSplit& event);
  Ticket shrink(const Request& request, const CommShrink& event);
  void finish_split(std::vector<SplitCall> calls);
  Member& add_member(const Request& request, CommId comm, Communicator& communicator);
  Communicator& add_communicator(std::uint64_t key, Backend backend);

  Meetings& meetings_;
  std::deque<Communicator> communicators_;
  std::deque<Member> members_;
  std::unordered_map<std::uint64_t, Member*> by_handle_;
  std::unordered_map<std::uint64_t, std::vector<Communicator*>> by_key_;
  std::unordered_map<MeetingId, std::vector<SplitCall>> splits_;
};

}  // namespace ranktape::sim
