// The reference model's reading of who belongs to which communicator (C1-C3, C5, C6, O1).
#pragma once

#include <array>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "properties/model/reference_groups.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

// What a rank's handle stands for.
struct Seat {
  int communicator = -1;  // the same for all members; -1 if the handle never gets one
  bool is_blocking = true;
  bool is_derived = false;       // split or shrunk from another, which gives it an unknown hash
  std::optional<Site> creation;  // none if it exists from the start
};

class Communicators {
 public:
  explicit Communicators(const Scenario& scenario);

  const Seat& seat(int rank, Handle handle) const { return seats_[rank][handle]; }
  const Seat& seat(const Instruction& user) const { return seat(user.rank, user.comm); }
  // The job's ranks, in the communicator's order.
  const std::vector<int>& members(const Seat& seat) const { return members_[seat.communicator]; }
  int place_of(int rank, const Seat& seat) const;

  // G8: whether the group mixes what cannot be mixed.
  bool is_mixed(const Group& group) const;
  // The calls that a creation needs, itself included.
  const std::vector<Site>& parties(Site creation) const { return parties_.at(creation); }
  // For Answers. Only creations that every party has joined, and that did not fail, have one.
  std::map<Site, std::pair<int, int>> places() const;

 private:
  std::vector<Site> creations_of(int rank, Op op, int parent) const;
  bool share_a_gpu(const std::vector<Site>& calls) const;
  void add(const std::vector<int>& members, const std::vector<Site>& creations);
  void read_splits(int parent);
  void read_shrinks(int parent);

  const Scenario& scenario_;
  std::vector<Site> creations_;  // but for those that are discarded with their group
  std::vector<std::array<Seat, kHandleCount>> seats_;
  std::vector<std::vector<int>> members_;
  std::map<Site, std::vector<Site>> parties_;
};

}  // namespace ranktape::model
