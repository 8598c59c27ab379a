// The reference model's first half: what the text of the programs decides, whatever the schedule.
// That is which calls count, where they are launched, and which belong together.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "properties/model/scenario.hpp"

namespace ranktape::properties {

std::uint64_t bytes_of(const Signature& signature);

// The lines of one communicator's calls in one group (G3).
using Kernel = std::vector<int>;

class Pairing {
 public:
  explicit Pairing(const Scenario& scenario);

  const Instruction& at(Site site) const { return scenario_.programs[site.rank][site.line]; }

  // Whether the call takes a place in a matching order.
  bool is_queued(Site call) const;
  // M7: whether the call is only a copy on its stream.
  bool is_local_copy(Site call) const;
  // What this instruction launches, in order.
  std::vector<Kernel> kernels_at(Site site) const;

  // The rank's calls that precede this one in its matching order.
  std::vector<Site> predecessors(Site call) const;
  // The matching call of `rank`, if its program has one.
  std::optional<Site> partner(Site call, int rank) const;
  // The ranks that should make a matching call.
  std::vector<int> partner_ranks(Site call) const;
  // The job's rank of the call's root or peer.
  int peer_rank(Site call) const;

  // Whether any two calls of this collective or message disagree fatally.
  bool is_mismatched(Site call) const;
  bool has_mismatch() const;

 private:
  // The rank, the communicator, send or recv or (for collectives) unknown, the peer and the tag.
  using Order = std::tuple<int, Comm, Function, int, int>;

  void read_program(int rank);
  void launch(Site site, const std::vector<int>& lines);
  bool has_valid_arguments(Site call) const;
  bool has_unpaired_message_to_self(int rank, const std::vector<int>& lines) const;
  Order order_of(Site call) const;
  std::vector<int> lines_in(const Order& order) const;

  const Scenario& scenario_;
  std::map<Order, std::vector<int>> orders_;
  std::map<Site, std::vector<Kernel>> kernels_;
};

}  // namespace ranktape::properties
