#include "properties/model/reference_pairing.hpp"

#include <algorithm>

namespace ranktape::properties {
namespace {

bool collectives_agree(const Signature& one, const Signature& other) {
  if (one.function != other.function) return false;  // M1
  if (has_root(one.function) && one.peer != other.peer) return false;
  if (has_reduction(one.function) && one.reduction != other.reduction) return false;
  if (one.function == Function::all_gather || one.function == Function::broadcast) {
    return bytes_of(one) == bytes_of(other);  // M4
  }
  return one.type == other.type && one.count == other.count;
}

bool messages_agree(const Signature& send, const Signature& receive, Comm comm) {
  if (comm == Comm::gloo) return bytes_of(send) <= bytes_of(receive);  // P9
  return bytes_of(send) == bytes_of(receive);                          // M13, M4
}

}  // namespace

std::uint64_t bytes_of(const Signature& signature) {
  return signature.count * size_of(signature.type);
}

Pairing::Pairing(const Scenario& scenario) : scenario_(scenario) {
  for (int rank = 0; rank < std::ssize(scenario.programs); ++rank) read_program(rank);
}

void Pairing::read_program(int rank) {
  int depth = 0;
  std::vector<int> group;
  bool has_error = false;
  for (int line = 0; line < std::ssize(scenario_.programs[rank]); ++line) {
    const Site site{rank, line};
    const Instruction& instruction = at(site);
    const Signature& signature = instruction.signature;
    if (instruction.op == Op::group_start) {
      ++depth;
    } else if (instruction.op == Op::group_end) {
      depth = std::max(0, depth - 1);  // G1: an unmatched end is refused
    } else if (instruction.is_gloo_call()) {
      orders_[order_of(site)].push_back(line);
    } else if (instruction.op == Op::call) {
      const bool is_dropped = !is_point_to_point(signature.function) && signature.count == 0;
      if (!has_valid_arguments(site)) {
        has_error = true;
      } else if (!is_dropped && !is_local_copy(site)) {  // M5, M6, M7
        group.push_back(line);
      }
    }
    if (depth == 0) {  // G1: the outermost end, or a bare call
      if (!has_error && !has_unpaired_message_to_self(rank, group)) launch(site, group);  // G7
      group.clear();
      has_error = false;
    }
  }
}

void Pairing::launch(Site site, const std::vector<int>& lines) {
  for (const Comm comm : kComms) {  // G6
    Kernel kernel;
    for (const int line : lines) {
      if (at({site.rank, line}).comm != comm) continue;
      kernel.push_back(line);
      orders_[order_of({site.rank, line})].push_back(line);
    }
    if (!kernel.empty()) kernels_[site].push_back(kernel);
  }
}

// M2
bool Pairing::has_valid_arguments(Site call) const {
  const Signature& signature = at(call).signature;
  if (!has_root(signature.function) && !is_point_to_point(signature.function)) return true;
  return signature.peer >= 0 && signature.peer < std::ssize(scenario_.members(at(call).comm));
}

// M14
bool Pairing::has_unpaired_message_to_self(int rank, const std::vector<int>& lines) const {
  std::map<Comm, int> balances;
  for (const int line : lines) {
    const Instruction& call = at({rank, line});
    if (is_point_to_point(call.signature.function) && peer_rank({rank, line}) == rank) {
      balances[call.comm] += call.signature.function == Function::send ? 1 : -1;
    }
  }
  return std::any_of(balances.begin(), balances.end(),
                     [](const auto& balance) { return balance.second != 0; });
}

// M1, M13, and P9's tags.
Pairing::Order Pairing::order_of(Site call) const {
  const Instruction& instruction = at(call);
  const Signature& signature = instruction.signature;
  if (!is_point_to_point(signature.function)) {
    return {call.rank, instruction.comm, Function::unknown, 0, 0};
  }
  return {call.rank, instruction.comm, signature.function, peer_rank(call), signature.tag};
}

std::vector<int> Pairing::lines_in(const Order& order) const {
  return orders_.contains(order) ? orders_.at(order) : std::vector<int>{};
}

bool Pairing::is_queued(Site call) const {
  if (at(call).op != Op::call || !has_valid_arguments(call)) return false;
  const std::vector<int> lines = lines_in(order_of(call));
  return std::find(lines.begin(), lines.end(), call.line) != lines.end();
}

bool Pairing::is_local_copy(Site call) const {
  const Instruction& instruction = at(call);
  return instruction.op == Op::call && scenario_.members(instruction.comm).size() == 1 &&
         !is_point_to_point(instruction.signature.function) && instruction.signature.count != 0 &&
         has_valid_arguments(call);
}

std::vector<Kernel> Pairing::kernels_at(Site site) const {
  return kernels_.contains(site) ? kernels_.at(site) : std::vector<Kernel>{};
}

std::vector<Site> Pairing::predecessors(Site call) const {
  std::vector<Site> earlier;
  for (const int line : lines_in(order_of(call))) {
    if (line < call.line) earlier.push_back({call.rank, line});
  }
  return earlier;
}

std::optional<Site> Pairing::partner(Site call, int rank) const {
  const Instruction& instruction = at(call);
  const Signature& signature = instruction.signature;
  Order order{rank, instruction.comm, Function::unknown, 0, 0};
  if (is_point_to_point(signature.function)) {
    const Function opposite =
        signature.function == Function::send ? Function::recv : Function::send;
    order = {rank, instruction.comm, opposite, call.rank, signature.tag};
  }
  const std::vector<int> lines = lines_in(order);
  const std::size_t position = predecessors(call).size();
  if (position >= lines.size()) return std::nullopt;
  return Site{rank, lines[position]};
}

std::vector<int> Pairing::partner_ranks(Site call) const {
  if (is_point_to_point(at(call).signature.function)) return {peer_rank(call)};
  return scenario_.members(at(call).comm);
}

int Pairing::peer_rank(Site call) const {
  return scenario_.members(at(call).comm).at(at(call).signature.peer);
}

bool Pairing::is_mismatched(Site call) const {
  const Signature& own = at(call).signature;
  for (const int rank : partner_ranks(call)) {
    const std::optional<Site> site = partner(call, rank);
    if (!site || rank == call.rank) continue;  // M14: a message to self is not checked
    const Signature& other = at(*site).signature;
    const bool agrees = own.function == Function::send   ? messages_agree(own, other, at(call).comm)
                        : own.function == Function::recv ? messages_agree(other, own, at(call).comm)
                                                         : collectives_agree(own, other);
    if (!agrees) return true;
  }
  return false;
}

bool Pairing::has_mismatch() const {
  for (const auto& [order, lines] : orders_) {
    for (const int line : lines) {
      if (is_mismatched({std::get<0>(order), line})) return true;
    }
  }
  return false;
}

}  // namespace ranktape::properties
