#include "replay/cut/sizes.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "replay/cut/buffers.hpp"
#include "replay/cut/rounds.hpp"
#include "sim/calls.hpp"

namespace ranktape::cut {
namespace {

struct SizedCall {
  Call* call = nullptr;
  std::int32_t rank = 0;
  std::uint64_t element = 0;
  std::uint64_t parts = 1;  // how many times its count its larger buffer holds

  std::uint64_t part_bytes() const { return call->signature.count * element; }
};

// Null for a call that has no buffers on a GPU, or none that can be measured.
SizedCall measure(Event& event, ProcessId process, const Rosters& rosters) {
  auto* call = std::get_if<Call>(&event.body);
  const Placement* place = call != nullptr ? rosters.placement(process, call->comm) : nullptr;
  if (place == nullptr || place->backend != Backend::nccl) return {};
  Signature unit = call->signature;
  unit.count = 1;
  const BufferSizes sizes = buffer_sizes(unit, place->size, place->rank);
  const std::uint64_t element = size_of(unit.type);
  const std::uint64_t parts = std::max<std::uint64_t>({sizes.send, sizes.receive, 1});
  if (element == 0 || call->signature.count >= kUnknownCount / element / parts) return {};
  return {call, place->rank, element, parts};
}

// It goes by bytes, since equal bytes pair whatever their types (M4). Sizes keep their order.
void limit_round(const std::vector<SizedCall>& calls, std::uint64_t bytes_max, SizeCut& cut) {
  std::uint64_t step = 1;
  std::uint64_t room = bytes_max;
  std::map<std::uint64_t, std::uint64_t, std::greater<>> sizes;  // new by old
  for (const SizedCall& each : calls) {
    step = std::max(step, each.element);
    room = std::min(room, bytes_max / each.parts);
    sizes[each.part_bytes()] = 0;
  }
  for (auto& [old_bytes, new_bytes] : sizes) {
    new_bytes =
        old_bytes <= room ? old_bytes : std::min(old_bytes, std::max(room / step * step, step));
    room = std::max<std::uint64_t>(new_bytes, 1) - 1;
  }
  for (const SizedCall& each : calls) {
    const std::uint64_t bytes = sizes.at(each.part_bytes());
    cut.calls_over += bytes * each.parts > bytes_max ? 1 : 0;
    if (bytes == each.part_bytes()) continue;
    reduce_count(*each.call, each.rank, bytes / each.element);
    ++cut.calls;
  }
}

bool limit_other_work(Event& event, std::uint64_t bytes_max) {
  bool is_cut = false;
  const auto limit = [&](std::uint64_t& bytes) {
    is_cut |= bytes > bytes_max;
    bytes = std::min(bytes, bytes_max);
  };
  if (auto* copy = std::get_if<Copy>(&event.body)) limit(copy->bytes);
  if (auto* access = std::get_if<Access>(&event.body)) {
    for (Region& region : access->regions) limit(region.bytes);
  }
  return is_cut;
}

}  // namespace

SizeCut limit_sizes(Trace& trace, std::uint64_t bytes_max) {
  SizeCut cut;
  for (const Job& job : split_into_jobs(trace)) {
    const Rosters rosters(trace.catalog, job);
    for (const Round& round : find_rounds(trace.catalog, job, rosters).all) {
      std::vector<SizedCall> calls;
      for (const auto [process, at] : round.events) {
        Tape& tape = trace.tapes[job.workers[process].tape - trace.tapes.data()];
        const SizedCall call = measure(tape.events[at], process, rosters);
        if (call.call != nullptr) calls.push_back(call);
      }
      limit_round(calls, bytes_max, cut);
    }
  }
  for (Tape& tape : trace.tapes) {
    for (Event& event : tape.events) cut.other_work += limit_other_work(event, bytes_max) ? 1 : 0;
  }
  return cut;
}

}  // namespace ranktape::cut
