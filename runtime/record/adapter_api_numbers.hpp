// Numbers for the objects on this process's tape.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/record/recorder.hpp"

namespace ranktape {

// Counts from 1, and starts again in a forked child. It takes no lock, so a fork cannot break it.
class TapeCounter {
 public:
  std::uint32_t next() {
    const std::uint64_t first = (std::uint64_t{recorder::fork_count()} << 32U) + 1;
    std::uint64_t latest = latest_;
    std::uint64_t taken = 0;
    do {
      taken = latest < first ? first : latest + 1;
    } while (!latest_.compare_exchange_weak(latest, taken));
    return static_cast<std::uint32_t>(taken);
  }

 private:
  std::atomic<std::uint64_t> latest_ = 0;  // the fork count, then the number
};

// NCCL's and gloo's communicators share one numbering.
inline CommId next_comm_id() {
  static TapeCounter counter;
  return counter.next();
}

}  // namespace ranktape
