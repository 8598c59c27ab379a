// The reference model's reading of which calls count, where they are launched, and which belong
// together. The text of the programs decides that, whatever the schedule.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "properties/model/reference_communicators.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

std::uint64_t bytes_of(const Signature& signature);

// One rank's calls on one communicator in one group (G3).
using Kernel = std::vector<Site>;

// What an accepted group's end, or a bare call, sets off.
struct Launch {
  std::vector<Kernel> kernels;  // in order
  std::vector<Site> creations;
};

// A call that has a place in a matching order.
struct Match {
  std::vector<Site> earlier;   // the rank's calls before it in that order
  std::vector<Site> partners;  // a collective's, by place and with itself; a message's other end
  bool is_mismatched = false;  // two of those disagree fatally
};

class Pairing {
 public:
  explicit Pairing(const Scenario& scenario);

  const Communicators& communicators() const { return communicators_; }
  const std::map<Site, Launch>& launches() const { return launches_; }
  // A message for any source has no partner here, since the schedule picks it.
  const std::map<Site, Match>& matches() const { return matches_; }
  // The bare calls and outermost ends that return an error.
  const std::set<Site>& refusals() const { return refusals_; }

  bool has_valid_arguments(Site call) const;
  // M7: whether the call is only a copy on its stream.
  bool is_local_copy(Site call) const;
  bool has_mismatch() const;
  Answers answers() const { return {refusals_, communicators_.places()}; }

 private:
  // The communicator, the rank, send or recv or (for collectives) unknown, the peer and the tag.
  using Order = std::tuple<int, int, Function, int, int>;

  bool has_valid_peer(Site call) const;
  bool data_agree(const Signature& one, const Signature& other) const;
  bool collectives_agree(const Signature& one, const Signature& other) const;
  bool messages_agree(const Instruction& send, const Instruction& receive) const;
  void read_group(const Group& group);
  bool has_unpaired_message_to_self(const std::vector<Site>& calls) const;
  int peer_rank(const Instruction& call) const;
  Order order_of(Site call) const;
  Site call_at(const Order& order, std::size_t position) const;
  Match match(Site call, std::vector<Site> earlier) const;

  const Scenario& scenario_;
  Communicators communicators_;
  std::map<Order, std::vector<Site>> orders_;
  std::map<Site, Launch> launches_;
  std::map<Site, Match> matches_;
  std::set<Site> refusals_;
};

}  // namespace ranktape::model
