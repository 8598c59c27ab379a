#include "replay/reproducer/stand_ins.hpp"

#include <map>
#include <utility>

#include "replay/cut/omissions.hpp"

namespace ranktape::reproducer {
namespace {

// Above every address that a process can have.
std::uint64_t scratch_of(StreamId stream) {
  return (std::uint64_t{1} << 62U) + (std::uint64_t{stream} << 40U);
}

}  // namespace

Tape with_stand_ins(const Tape& tape) {
  Tape result{tape.id, tape.process, {}, tape.loss};
  std::map<ThreadId, Ref<Stack>> described;  // the line of each thread's next copy
  for (const Event& event : tape.events) {
    const auto add = [&](EventBody body) {
      result.events.push_back({event.thread, event.time_us, std::move(body)});
    };
    const auto* access = event.as<Access>();
    if (access == nullptr) {
      // These cite events by their indexes, which change.
      if (!cut::is_one_of<Complete, WaitCall, Fingerprints>(event)) add(event.body);
      if (!cut::is_one_of<Copy, Call>(event)) continue;
      const Ref<Stack> stack = std::exchange(described[event.thread], {});
      if (auto* copy = std::get_if<Copy>(&result.events.back().body); copy && stack) {
        copy->stack = stack;
      }
    } else if (access->stream == 0) {
      described[event.thread] = access->stack;
    } else {
      const std::size_t before = result.events.size();
      for (const Region& region : access->regions) {
        if (region.bytes == 0 || region.is_partial) continue;
        Copy copy{access->stream,
                  Memory::device,
                  Memory::device,
                  true,
                  region.bytes,
                  region.address,
                  scratch_of(access->stream),
                  false,
                  access->stack};
        if (region.is_written) std::swap(copy.from_address, copy.to_address);
        add(copy);
      }
      if (result.events.size() == before) add(Work{access->stream});
    }
  }
  return result;
}

}  // namespace ranktape::reproducer
