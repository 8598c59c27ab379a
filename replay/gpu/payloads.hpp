// A replaying process's memory: it feeds each call its input, and digests the output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "replay/gpu/board.hpp"
#include "replay/gpu/buffers.hpp"
#include "replay/gpu/devices.hpp"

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
  Payloads(const Libraries& api, const Script& script, const Devices& devices, const Board& board,
           std::uint64_t seed);

  // `step` is a Call. Before it is issued:
  Pointers prepare(std::size_t step) const;
  // Once it is in its stream. This also marks the step done when the GPU gets there.
  void collect(std::size_t step);

 private:
  struct Area {
    std::byte* device = nullptr;
    std::byte* host = nullptr;  // a pinned twin, for hashing
  };
  struct Payload {
    const Board* board;
    std::size_t step;
    std::uint64_t salt;
    Placement placement;
    Area area;
  };

  std::size_t index_of(std::size_t step) const;
  static void digest(void* payload);

  const Libraries& api_;
  const Script& script_;
  const Devices& devices_;
  std::map<PatternKey, std::byte*> patterns_;
  std::vector<Payload> payloads_;  // by step
};

}  // namespace ranktape::gpu
