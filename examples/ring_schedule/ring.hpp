// The code under test: an all-gather made of sends and receives. It knows nothing of ranktape.
#pragma once

#include <cstdint>
#include <vector>

namespace ring {

enum class Order : std::uint8_t {
  alternating,  // every other member receives first
  send_first,   // a bug: a send may wait for its receive
};

struct Transfer {
  bool is_send = false;
  int peer = 0;
  int chunk = 0;
};

// What one member of the ring issues, in order.
inline std::vector<Transfer> all_gather(int member, int size, Order order) {
  std::vector<Transfer> transfers;
  for (int round = 0; round < size - 1; ++round) {
    const Transfer send{true, (member + 1) % size, (member + size - round) % size};
    const Transfer receive{false, (member + size - 1) % size, (send.chunk + size - 1) % size};
    const bool sends_first = order == Order::send_first || member % 2 == 0;
    transfers.push_back(sends_first ? send : receive);
    transfers.push_back(sends_first ? receive : send);
  }
  return transfers;
}

}  // namespace ring
