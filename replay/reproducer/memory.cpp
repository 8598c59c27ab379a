#include "replay/reproducer/memory.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "sim/calls.hpp"

namespace ranktape::reproducer {
namespace {

struct Use {
  std::size_t step = 0;
  std::size_t number = 0;
  std::int32_t device = 0;
  std::uint64_t address = 0;  // 0 if it is not known
  std::uint64_t bytes = 0;
};

std::vector<Use> find_uses(const gpu::Script& script) {
  std::vector<Use> uses;
  for (std::size_t step = 0; step < script.steps.size(); ++step) {
    const Event& event = *script.steps[step];
    const auto add = [&](std::size_t number, StreamId stream, std::uint64_t address,
                         std::uint64_t bytes) {
      if (bytes == 0) return;
      uses.push_back({step, number, script.streams.at(stream).device,
                      address + bytes > address ? address : 0, bytes});
    };
    if (const auto* call = event.as<Call>()) {
      const gpu::Membership& member = script.comms.at(call->comm);
      const BufferSizes sizes = buffer_sizes(call->signature, member.size, member.rank);
      const std::uint64_t element = size_of(call->signature.type);
      add(0, call->stream, call->send_address, sizes.send * element);
      add(1, call->stream, call->receive_address, sizes.receive * element);
    } else if (const auto* copy = event.as<Copy>()) {
      if (!is_on_host(copy->from)) add(0, copy->stream, copy->from_address, copy->bytes);
      if (!is_on_host(copy->to)) add(1, copy->stream, copy->to_address, copy->bytes);
    }
  }
  return uses;
}

}  // namespace

bool is_on_host(Memory memory) { return memory == Memory::pinned || memory == Memory::pageable; }

Buffers::Buffers(const gpu::Script& script) {
  std::vector<Use> uses = find_uses(script);
  std::ranges::stable_sort(uses, {}, &Use::address);
  // An allocation begins where the widest element can, so that every use stays aligned.
  constexpr std::uint64_t kAlignment = 8;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  for (const Use& use : uses) {
    if (use.address == 0 || use.address >= end) {
      allocations_.push_back({use.device});
      begin = use.address - use.address % kAlignment;
    }
    const std::uint64_t offset = use.address - begin;
    allocations_.back().bytes = std::max(allocations_.back().bytes, offset + use.bytes);
    spots_[{use.step, use.number}] = {allocations_.size() - 1, offset};
    if (use.address != 0) end = std::max(end, use.address + use.bytes);
  }
}

std::string Buffers::at(std::size_t step, std::size_t use) const {
  const auto found = spots_.find({step, use});
  if (found == spots_.end()) return "nullptr";
  const auto [allocation, offset] = found->second;
  return fmt::format("buffer{}{}", allocation + 1, offset == 0 ? "" : fmt::format(" + {}", offset));
}

}  // namespace ranktape::reproducer
