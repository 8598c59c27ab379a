#include "runtime/virtual/rank/transfer.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/reduce.hpp"
#include "runtime/virtual/device/host_view.hpp"
#include "sim/calls.hpp"
#include "traces/hash.hpp"

namespace ranktape::ordering {
namespace {

std::byte* pointer_to(std::uint64_t address) {
  return static_cast<std::byte*>(device::host_view(reinterpret_cast<const void*>(address)));
}

kernels::ReduceShape shape_of(const Signature& signature, std::uint64_t count) {
  return {.element = static_cast<kernels::Element>(to_nccl(signature.type)),
          .op = signature.reduction == Reduction::pre_mul_sum
                    ? kernels::Operator::pre_mul_sum
                    : static_cast<kernels::Operator>(to_nccl(signature.reduction)),
          .count = count};
}

// The output is hashed in parts of this size, each while it is still in the core's cache.
constexpr std::uint64_t kPartBytes = std::uint64_t{64} << 10U;

// Whether every input holds one piece for each rank.
bool is_scattered(Function function) {
  return function == Function::reduce_scatter || function == Function::scatter ||
         function == Function::all_to_all;
}

}  // namespace

void publish(const protocol::Publish& step, std::byte* arena) {
  const auto& [call, size, rank] = step.placed;
  const std::uint64_t count = buffer_sizes(call.signature, size, rank).send;
  const std::byte* input = pointer_to(call.send_address);
  if (has_reduction(call.signature.function)) {
    const std::byte* scalar = step.scalar.address != 0
                                  ? pointer_to(step.scalar.address)
                                  : reinterpret_cast<const std::byte*>(step.scalar.bytes.data());
    kernels::prepare(shape_of(call.signature, count), size, scalar, input, arena + step.offset);
  } else {
    std::memcpy(arena + step.offset, input, count * size_of(call.signature.type));
  }
}

std::uint64_t deliver(const protocol::Deliver& step, const std::byte* arena) {
  const auto& [call, size, rank] = step.placed;
  const Signature& signature = call.signature;
  const std::uint64_t piece_bytes = signature.count * size_of(signature.type);

  std::vector<const std::byte*> pieces;
  pieces.reserve(step.offsets.size());
  for (const std::uint64_t offset : step.offsets) {
    pieces.push_back(arena + offset + (is_scattered(signature.function) ? rank * piece_bytes : 0));
  }

  std::byte* const output = pointer_to(call.receive_address);
  if (has_reduction(signature.function)) {
    std::uint64_t hash = 0;
    for (std::uint64_t done = 0; done < piece_bytes; done += kPartBytes) {
      const std::uint64_t bytes = std::min(kPartBytes, piece_bytes - done);
      kernels::combine(shape_of(signature, bytes / size_of(signature.type)), pieces, output + done);
      hash = hash_bytes(output + done, bytes, hash);
      for (const std::byte*& piece : pieces) piece += bytes;
    }
    return hash;
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    std::memcpy(output + i * piece_bytes, pieces[i], piece_bytes);
  }
  return hash_bytes(output, pieces.size() * piece_bytes);
}

}  // namespace ranktape::ordering
