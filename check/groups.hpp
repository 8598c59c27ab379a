// The framework's process groups, put together from what each member recorded.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "check/history.hpp"

namespace ranktape {

struct Group {
  struct Member {
    const History* history = nullptr;  // null if that rank has not joined
    EventIndex join = 0;
    std::vector<const Span*> collectives;
  };

  const ProcessGroup* definition = nullptr;
  std::vector<Member> members;  // in the group's order

  std::string label() const;  // "the default process group", "process group 2 (shard)"
  std::int32_t global_rank(std::int32_t group_rank) const;
};

class Groups {
 public:
  Groups(const Catalog& catalog, const std::deque<History>& histories);

  const std::deque<Group>& all() const { return groups_; }
  // By the number that the process gave it. Null if there is none.
  const Group* find(ProcessId process, std::uint32_t number) const;

 private:
  void add_joins(const Catalog& catalog, const History& history);

  std::deque<Group> groups_;
  std::map<std::pair<std::uint64_t, std::uint32_t>, Group*> by_identity_;
  std::map<std::pair<ProcessId, std::uint32_t>, std::pair<Group*, Group::Member*>> by_number_;
};

}  // namespace ranktape
