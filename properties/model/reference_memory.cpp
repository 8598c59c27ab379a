#include "properties/model/reference_memory.hpp"

#include <algorithm>
#include <cstdint>

namespace ranktape::model {
namespace {

struct Stretch {
  int buffer = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Footprint {
  Stretch read;
  Stretch written;
};

bool overlap(const Stretch& one, const Stretch& other) {
  return one.buffer != 0 && one.buffer == other.buffer &&
         std::max(one.begin, other.begin) < std::min(one.end, other.end);
}

// M14
bool is_copy_onto_itself(const Scenario& scenario, const Pairing& pairing, Site site) {
  const Instruction& own = scenario.at(site);
  if (!is_point_to_point(own.signature.function) || !pairing.matches().contains(site)) return false;
  const Site partner = pairing.matches().at(site).partners.front();
  if (partner == kNobody || scenario.at(partner).rank != own.rank) return false;
  const Instruction& other = scenario.at(partner);
  return own.signature.function == Function::send ? own.input == other.output
                                                  : own.output == other.input;
}

Footprint footprint_of(const Scenario& scenario, const Pairing& pairing, Site site) {
  const Instruction& user = scenario.at(site);
  const Communicators& communicators = pairing.communicators();
  if (user.op != Op::call) {
    const std::uint64_t begin = user.offset;
    return {{user.input, begin, begin + 4}, {user.output, begin, begin + 4}};
  }
  const Seat& seat = communicators.seat(user);
  const std::uint64_t ranks = communicators.members(seat).size();
  const bool is_root = communicators.place_of(user.rank, seat) == user.signature.peer;
  const auto is_one_of = [&](auto... functions) {
    return ((user.signature.function == functions) || ...);
  };
  std::uint64_t read = bytes_of(user.signature);
  std::uint64_t written = read;
  if (is_one_of(Function::reduce_scatter, Function::scatter, Function::all_to_all)) read *= ranks;
  if (is_one_of(Function::all_gather, Function::gather, Function::all_to_all)) written *= ranks;
  if (is_one_of(Function::recv) || (is_one_of(Function::broadcast, Function::scatter) && !is_root))
    read = 0;
  if (is_one_of(Function::send) || (is_one_of(Function::reduce, Function::gather) && !is_root))
    written = 0;
  if (ranks == 1 && user.input == user.output) return {};  // M7
  if (is_copy_onto_itself(scenario, pairing, site)) return {};
  return {{user.input, 0, read}, {user.output, 0, written}};
}

}  // namespace

bool conflict(const Scenario& scenario, const Pairing& pairing, Site one, Site other) {
  const auto shares = [&](Site site) {
    return scenario.at(site).input != 0 || scenario.at(site).output != 0;
  };
  if (scenario.at(one).rank != scenario.at(other).rank || !shares(one) || !shares(other))
    return false;
  if (scenario.at(other).signature.function == Function::recv &&
      pairing.matches().contains(other) &&
      std::ranges::count(pairing.matches().at(other).earlier, one) != 0) {
    return false;  // G4: receives from one peer write in order
  }
  const Footprint first = footprint_of(scenario, pairing, one);
  const Footprint second = footprint_of(scenario, pairing, other);
  return overlap(first.written, second.written) || overlap(first.written, second.read) ||
         overlap(first.read, second.written);
}

}  // namespace ranktape::model
