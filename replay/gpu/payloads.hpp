// A replaying process's memory: kernels fill each call's input, and verify its output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "replay/gpu/board.hpp"
#include "replay/gpu/buffers.hpp"
#include "replay/gpu/devices.hpp"
#include "replay/gpu/plan.hpp"

namespace ranktape::gpu {

// Everything here takes its turn in the call's own stream, so it adds no wait between streams and
// none for the host.
class Payloads {
 public:
  struct Pointers {
    const void* send;
    void* receive;
  };

  // Allocates all that the script needs, since allocation may block once NCCL runs (G12).
  // `sharers` is how many ranks may be on each of its GPUs.
  Payloads(const Libraries& api, const Trial& trial, std::size_t process, const Devices& devices,
           const Board& board, std::uint32_t sharers);

  // `step` is a Call. Before it is issued; this marks it started when its stream gets there.
  Pointers fill(std::size_t step) const;
  // Once it is in its stream; this marks it done likewise.
  void verify(std::size_t step) const;

  // Once all streams have drained.
  kernels::Tally read_tally() const;

 private:
  bool fits(std::uint32_t sharers) const;
  std::byte* address_of(BufferPlan::Spot spot) const { return areas_[spot.area] + spot.offset; }
  kernels::Signal signal_for(std::size_t step, StepState state) const;

  const Libraries& api_;
  const Script& script_;
  const std::vector<Prediction>& predictions_;
  std::uint64_t seed_;
  const Devices& devices_;
  const Board& board_;
  BufferPlan buffers_;
  std::vector<std::byte*> areas_;
  std::map<std::int32_t, kernels::Tally*> tallies_;  // by device
};

}  // namespace ranktape::gpu
