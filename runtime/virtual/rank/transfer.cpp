#include "runtime/virtual/rank/transfer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "kernels/fingerprint.hpp"
#include "kernels/reduce.hpp"
#include "kernels/uncached.hpp"
#include "runtime/virtual/device/host_view.hpp"
#include "runtime/virtual/shared_result.hpp"
#include "sim/calls.hpp"
#include "traces/hash.hpp"

namespace ranktape::ordering {
namespace {

using protocol::kPartBytes;
using protocol::PartMark;
using protocol::SharedResult;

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

// Whether every input holds one piece for each rank.
bool is_scattered(Function function) {
  return function == Function::reduce_scatter || function == Function::scatter ||
         function == Function::all_to_all;
}

PartMark* marks_in(std::byte* first_block, const SharedResult& shared) {
  return reinterpret_cast<PartMark*>(first_block + shared.marks_offset());
}

// Returns a hash of the output, which does not depend on who computed which part.
std::uint64_t reduce(const protocol::PlacedCall& placed, std::span<const std::byte* const> inputs,
                     std::byte* first_block, std::byte* output) {
  const Signature& signature = placed.call.signature;
  const std::uint64_t element_bytes = size_of(signature.type);
  const std::uint64_t total = signature.count * element_bytes;
  const std::uint64_t parts = (total + kPartBytes - 1) / kPartBytes;
  const SharedResult shared = SharedResult::of(placed);
  const bool is_large = total >= kernels::kUncachedBytes;

  alignas(64) std::array<std::byte, kPartBytes> staged;
  std::vector<const std::byte*> pieces(inputs.size());
  std::uint64_t sum = 0;
  for (std::uint64_t turn = 0; turn < parts; ++turn) {
    // Ranks that run side by side begin in different places.
    const std::uint64_t part = (turn + parts * placed.rank / placed.size) % parts;
    const std::uint64_t offset = part * kPartBytes;
    const std::uint64_t bytes = std::min(kPartBytes, total - offset);
    PartMark unshared{PartMark::kClaimed};
    PartMark& mark = shared.parts != 0 ? marks_in(first_block, shared)[part] : unshared;
    std::byte* const result = first_block + shared.result_offset() + offset;

    std::uint64_t found = PartMark::kAbsent;
    std::atomic_ref(mark.state).compare_exchange_strong(found, PartMark::kClaimed);
    if (found == PartMark::kThere) {
      if (is_large) {
        kernels::copy_uncached(result, output + offset, bytes);
      } else {
        std::memcpy(output + offset, result, bytes);
      }
      sum += hash_mix(part, mark.hash);
      continue;
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) pieces[i] = inputs[i] + offset;
    std::byte* const cached = is_large ? staged.data() : output + offset;
    std::array<std::byte*, 2> copies{};
    std::size_t copy_count = 0;
    if (is_large) copies[copy_count++] = output + offset;
    if (found == PartMark::kAbsent) copies[copy_count++] = result;
    kernels::combine_and_copy(shape_of(signature, bytes / element_bytes), pieces, cached,
                              {copies.data(), copy_count});
    const std::uint64_t hash = kernels::fingerprint(cached, bytes);
    sum += hash_mix(part, hash);
    if (found == PartMark::kAbsent) {
      mark.hash = hash;
      std::atomic_ref(mark.state).store(PartMark::kThere);
    }
  }
  return sum;
}

}  // namespace

void publish(const protocol::Publish& step, std::byte* arena) {
  const auto& [call, size, rank] = step.placed;
  const std::uint64_t count = buffer_sizes(call.signature, size, rank).send;
  const std::uint64_t bytes = count * size_of(call.signature.type);
  const std::byte* input = pointer_to(call.send_address);
  if (has_reduction(call.signature.function)) {
    const std::byte* scalar = step.scalar.address != 0
                                  ? pointer_to(step.scalar.address)
                                  : reinterpret_cast<const std::byte*>(step.scalar.bytes.data());
    kernels::prepare(shape_of(call.signature, count), size, scalar, input, arena + step.offset);
  } else if (bytes >= kernels::kUncachedBytes) {
    kernels::copy_uncached(input, arena + step.offset, bytes);
  } else {
    std::memcpy(arena + step.offset, input, bytes);
  }
  const SharedResult shared = SharedResult::of(step.placed);
  if (rank == 0)
    std::uninitialized_fill_n(marks_in(arena + step.offset, shared), shared.parts, PartMark{});
}

std::uint64_t deliver(const protocol::Deliver& step, std::byte* arena) {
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
    return reduce(step.placed, pieces, arena + step.offsets.front(), output);
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    std::memcpy(output + i * piece_bytes, pieces[i], piece_bytes);
  }
  return hash_bytes(output, pieces.size() * piece_bytes);
}

}  // namespace ranktape::ordering
