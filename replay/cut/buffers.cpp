#include "replay/cut/buffers.hpp"

namespace ranktape::cut {
namespace {

void move_own_part(Call& call, std::uint64_t old_elements, std::uint64_t new_elements) {
  const Function function = call.signature.function;
  const bool gathers = function == Function::all_gather || function == Function::gather;
  const bool scatters = function == Function::reduce_scatter || function == Function::scatter;
  const std::uint64_t part = gathers ? call.send_address : call.receive_address;
  std::uint64_t& whole = gathers ? call.receive_address : call.send_address;
  const std::uint64_t element = size_of(call.signature.type);
  if ((gathers || scatters) && whole != 0 && part == whole + old_elements * element) {
    whole = part - new_elements * element;
  }
}

}  // namespace

void move_rank(Call& call, std::int32_t old_rank, std::int32_t new_rank) {
  const std::uint64_t count = call.signature.count;
  if (count != kUnknownCount) move_own_part(call, count * old_rank, count * new_rank);
}

void reduce_count(Call& call, std::int32_t rank, std::uint64_t count) {
  move_own_part(call, call.signature.count * rank, count * rank);
  call.signature.count = count;
}

}  // namespace ranktape::cut
