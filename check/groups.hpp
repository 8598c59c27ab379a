// The framework's process groups, put together from what each member recorded.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "check/history.hpp"

namespace ranktape {

struct Group {
  struct Member {
    const History* history = nullptr;  // null if that rank has not joined
    EventIndex join = 0;
    std::vector<const Span*> collectives;

    // How many of them began before the event at `index`.
    std::size_t position_at(EventIndex index) const;
  };

  const ProcessGroup* definition = nullptr;
  std::uint64_t rendezvous = 0;
  std::vector<Member> members;  // in the group's order
  bool is_renumbered = false;   // the default group was made again, with other rank numbers
  // A group with both backends orders gloo's collectives apart from NCCL's, and has them here.
  std::unique_ptr<Group> on_host;

  std::string label() const;  // "the default process group", "process group 2 (shard)"
  // As reports number it; -1 for a rank that cannot be told.
  std::int32_t global_rank(std::int32_t group_rank) const;
};

bool has_both_backends(const ProcessGroup& definition);

class Groups {
 public:
  Groups(const Catalog& catalog, const std::deque<History>& histories);

  const std::deque<Group>& all() const { return groups_; }
  // By the number that the process gave it. Null if there is none.
  const Group* find(ProcessId process, std::uint32_t number, bool is_on_host = false) const;

 private:
  class Rosters;
  struct Seat {
    std::uint32_t number = 0;
    Group* group = nullptr;
    std::size_t place = 0;
  };

  void add_joins(const Catalog& catalog, const History& history, Rosters& rosters);
  const Seat* seat_of(ProcessId process, std::uint32_t number) const;

  std::deque<Group> groups_;
  std::map<std::uint64_t, std::vector<Group*>> by_identity_;
  std::vector<std::vector<Seat>> seats_;  // by process, in the order of their numbers
};

}  // namespace ranktape
