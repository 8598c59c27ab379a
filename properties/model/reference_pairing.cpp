#include "properties/model/reference_pairing.hpp"

#include <algorithm>
#include <utility>

namespace ranktape::model {

std::uint64_t bytes_of(const Signature& signature) {
  return signature.count * size_of(signature.type);
}

Pairing::Pairing(const Scenario& scenario) : scenario_(scenario), communicators_(scenario) {
  for (const Group& group : groups_of(scenario)) read_group(group);
  std::set<std::pair<int, Handle>> finalized;
  for (const Site site : scenario.sites()) {
    const Instruction& instruction = scenario.at(site);
    if (instruction.is_gloo_call()) orders_[order_of(site)].push_back(site);
    if (instruction.op == Op::finalize &&
        !finalized.emplace(instruction.rank, instruction.comm).second &&
        scenario.keeps("C4 twice")) {
      refusals_.insert(site);  // C4
    }
  }
  for (const auto& [order, calls] : orders_) {
    for (auto call = calls.begin(); call != calls.end(); ++call) {
      matches_[*call] = match(*call, {calls.begin(), call});
    }
  }
}

bool Pairing::data_agree(const Signature& one, const Signature& other) const {
  if (one.type == other.type) return one.count == other.count || !scenario_.keeps("M1 count");
  const bool moves_bytes = !has_reduction(one.function) && scenario_.keeps("M4");  // and M9
  return (moves_bytes || !scenario_.keeps("M1 datatype")) && bytes_of(one) == bytes_of(other);
}

bool Pairing::collectives_agree(const Signature& one, const Signature& other) const {
  if (one.function != other.function) return !scenario_.keeps("M1 function");
  if (has_root(one.function) && one.peer != other.peer && scenario_.keeps("M1 root")) return false;
  if (one.reduction != other.reduction && scenario_.keeps("M1 reduction")) return false;
  return data_agree(one, other);
}

bool Pairing::messages_agree(const Instruction& send, const Instruction& receive) const {
  if (send.comm != kGloo && send.rank == receive.rank && scenario_.keeps("M14 size")) return true;
  if (send.comm == kGloo && scenario_.keeps("P9 larger buffer")) {
    return bytes_of(send.signature) <= bytes_of(receive.signature);
  }
  return data_agree(send.signature, receive.signature) || !scenario_.keeps("M13");
}

void Pairing::read_group(const Group& group) {
  Launch launch;
  Group queued;
  bool has_error = group.is_unmatched_end;
  for (const Site site : group.members) {
    const Instruction& member = scenario_.at(site);
    const Signature& signature = member.signature;
    const bool is_dropped =
        signature.count == 0 &&
        (is_point_to_point(signature.function) ? !scenario_.keeps("M6") : scenario_.keeps("M5"));
    if (member.is_creation()) {
      launch.creations.push_back(site);
    } else if (!has_valid_arguments(site)) {
      const bool is_noticed = has_valid_peer(site) || scenario_.keeps("M2 peer");
      has_error = has_error || (is_noticed && (site == group.end || scenario_.keeps("G7")));
    } else if (!is_dropped && !is_local_copy(site)) {
      queued.members.push_back(site);
    }
  }
  if (has_error || communicators_.is_mixed(group) || has_unpaired_message_to_self(queued.members)) {
    refusals_.insert(group.end);
    return;
  }

  std::map<std::tuple<int, int, int>, Kernel> kernels;
  for (const Site site : queued.members) {
    const Instruction& call = scenario_.at(site);
    const int hash = communicators_.seat(call).communicator;
    kernels[{scenario_.keeps("G6") ? hash : -hash, call.rank,
             scenario_.keeps("G3") ? 0 : site.line}]
        .push_back(site);
    orders_[order_of(site)].push_back(site);
  }
  for (const auto& [key, kernel] : kernels) launch.kernels.push_back(kernel);
  launches_[group.end] = launch;
}

// M2
bool Pairing::has_valid_arguments(Site call) const {
  const Signature& signature = scenario_.at(call).signature;
  if (signature.type == DataType::invalid && scenario_.keeps("M2 datatype")) return false;
  if (signature.reduction == Reduction::invalid && scenario_.keeps("M2 reduction")) return false;
  return has_valid_peer(call);
}

bool Pairing::has_valid_peer(Site call) const {
  const Instruction& instruction = scenario_.at(call);
  const Signature& signature = instruction.signature;
  if (!has_root(signature.function) && !is_point_to_point(signature.function)) return true;
  return signature.peer >= 0 &&
         signature.peer < std::ssize(communicators_.members(communicators_.seat(instruction)));
}

bool Pairing::is_local_copy(Site call) const {
  const Instruction& instruction = scenario_.at(call);
  return instruction.is_nccl_call() && scenario_.keeps("M7") &&
         communicators_.members(communicators_.seat(instruction)).size() == 1 &&
         !is_point_to_point(instruction.signature.function) && instruction.signature.count != 0 &&
         has_valid_arguments(call);
}

// M14
bool Pairing::has_unpaired_message_to_self(const std::vector<Site>& calls) const {
  std::map<std::pair<int, Handle>, int> balances;
  for (const Site site : calls) {
    const Instruction& call = scenario_.at(site);
    if (is_point_to_point(call.signature.function) && peer_rank(call) == call.rank) {
      balances[{call.rank, call.comm}] += call.signature.function == Function::send ? 1 : -1;
    }
  }
  return scenario_.keeps("M14 group") &&
         std::ranges::any_of(balances, [](const auto& balance) { return balance.second != 0; });
}

int Pairing::peer_rank(const Instruction& call) const {
  if (call.signature.peer == kNoPeer) return kNoPeer;
  return communicators_.members(communicators_.seat(call)).at(call.signature.peer);
}

// M1, M13, and P9's tags.
Pairing::Order Pairing::order_of(Site call) const {
  const Instruction& instruction = scenario_.at(call);
  const Signature& signature = instruction.signature;
  const int communicator = communicators_.seat(instruction).communicator;
  if (!is_point_to_point(signature.function)) {
    return {communicator, instruction.rank, Function::unknown, 0, 0};
  }
  return {communicator, instruction.rank, signature.function, peer_rank(instruction),
          scenario_.keeps("P9 tags") ? signature.tag : 0};
}

Site Pairing::call_at(const Order& order, std::size_t position) const {
  const auto calls = orders_.find(order);
  return calls != orders_.end() && position < calls->second.size() ? calls->second[position]
                                                                   : kNobody;
}

Match Pairing::match(Site call, std::vector<Site> earlier) const {
  const Instruction& own = scenario_.at(call);
  const Seat& seat = communicators_.seat(own);
  const std::size_t position = earlier.size();
  Match found{.earlier = std::move(earlier)};
  if (own.is_for_any_source()) return found;

  if (is_point_to_point(own.signature.function)) {
    const bool sends = own.signature.function == Function::send;
    const Function opposite = sends ? Function::recv : Function::send;
    const Site other = call_at(
        {seat.communicator, peer_rank(own), opposite, own.rank, std::get<4>(order_of(call))},
        position);
    found.partners = {other};
    found.is_mismatched = other != kNobody && !(sends ? messages_agree(own, scenario_.at(other))
                                                      : messages_agree(scenario_.at(other), own));
    return found;
  }
  for (const int rank : communicators_.members(seat)) {
    const Site other = call_at({seat.communicator, rank, Function::unknown, 0, 0}, position);
    found.partners.push_back(other);
    if (other != kNobody && !collectives_agree(own.signature, scenario_.at(other).signature)) {
      found.is_mismatched = true;
    }
  }
  return found;
}

bool Pairing::has_mismatch() const {
  return std::ranges::any_of(matches_,
                             [](const auto& entry) { return entry.second.is_mismatched; });
}

}  // namespace ranktape::model
