// What NCCL and CUDA leave open. Each field picks one legal behaviour.
#pragma once

#include <cstdint>

namespace ranktape {

// The defaults are what fails on real clusters, and nothing that is merely unpromised.
struct Rules {
  // M15: a send of at most this many bytes may finish with no receive posted, while one of its
  // connection's eight slots is free. 0: every send waits.
  std::uint64_t send_buffer_bytes = 0;
  // M16: whether a collective waits for every rank, or only for those that supply its result.
  bool collectives_wait_for_all = true;
  // M17: whether the first send to, or receive from, a peer blocks the host until the peer has
  // issued the opposite call; and whether the first collective does, until all ranks have.
  bool peer_connect_blocks = true;
  bool collective_connect_blocks = false;
  // M18: a launch blocks the host while this many earlier ones of its communicator are
  // unfinished. 0: never.
  std::uint32_t queue_depth = 0;
  // G10: how many NCCL kernels one process can run at once on a device. 0: any number.
  std::uint32_t kernel_slots = 0;
  // G10: whether those kernels are always the oldest unfinished ones, or whichever got there first.
  bool slots_go_in_order = false;
  // G10: whether a device's collectives run one after another in host order, across communicators.
  bool collectives_keep_order = false;
  // G11: whether a device's launches run one after another in host order, across communicators.
  bool implicit_launch_order = false;
  // G12: whether cudaFree waits for all earlier work on its device.
  bool free_blocks = false;

  bool operator==(const Rules&) const = default;
};

// Adds every wait that the documentation allows without a limit on the queue.
constexpr Rules strict_rules() {
  return {.collective_connect_blocks = true, .implicit_launch_order = true, .free_blocks = true};
}

// No wait is left to add. What finishes here finishes under all rules whose slots go in order.
constexpr Rules strictest_rules() {
  Rules rules = strict_rules();
  rules.queue_depth = 1;
  return rules;
}

// As much as one report saw NCCL buffer (M15).
inline constexpr std::uint64_t kUsualSendBufferBytes = std::uint64_t{512} << 10U;

}  // namespace ranktape
