#include "sim/regions.hpp"

#include "sim/calls.hpp"

namespace ranktape {
namespace {

// M8
std::vector<Region> regions_of_call(const Call& call, const Placement& place) {
  const Signature& signature = call.signature;
  const BufferSizes sizes = buffer_sizes(signature, place.size, place.rank);
  const Region input{call.send_address, sizes.send * size_of(signature.type)};
  const Region output{call.receive_address, sizes.receive * size_of(signature.type), true};
  if (input.bytes == 0) return {output};

  const bool is_scaled = signature.reduction == Reduction::pre_mul_sum;
  if (place.size == 1 && input.address == output.address && !is_scaled) return {};  // M7
  if (has_reduction(signature.function) || signature.function == Function::all_to_all) {
    return {input, output};
  }
  // In place, a call that only moves bytes leaves this rank's own where they are.
  const std::uint64_t own = signature.count * size_of(signature.type);
  const std::uint64_t offset = own * static_cast<std::uint64_t>(place.rank);
  const bool gathers = output.bytes > own;
  const bool scatters = input.bytes > own;
  if (input.address + (scatters ? offset : 0) != output.address + (gathers ? offset : 0)) {
    return {input, output};
  }
  if (!gathers) return {input};
  return {input,
          {output.address, offset, true},
          {input.address + own, output.bytes - offset - own, true}};
}

}  // namespace

std::vector<Region> regions_of(const Machine& machine, ProcessId process, const EventBody& event) {
  std::vector<Region> regions;
  if (const auto* call = std::get_if<Call>(&event)) {
    const std::optional<Placement> place = machine.placement(process, call->comm);
    if (place && place->size > 0) regions = regions_of_call(*call, *place);
  } else if (const auto* copy = std::get_if<Copy>(&event)) {
    const std::uint64_t bytes = copy->is_pitched ? 1 : copy->bytes;
    if (copy->from == Memory::device) regions.push_back({copy->from_address, bytes});
    if (copy->to == Memory::device) regions.push_back({copy->to_address, bytes, true});
  } else if (const auto* access = std::get_if<Access>(&event)) {
    regions = access->regions;
  }
  std::erase_if(regions, [](const Region& region) {
    return region.address == 0 || region.address + region.bytes <= region.address;
  });
  return regions;
}

}  // namespace ranktape
