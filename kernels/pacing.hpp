// Kernels that only hold up their stream, for the host and the device alike. Each runs as one
// thread, and none can spin for ever.
#pragma once

#include <cstdint>

#include "kernels/payload.hpp"

#ifndef __CUDA_ARCH__
#include <chrono>
#include <thread>
#endif

namespace ranktape::kernels {

struct Delay {
  std::uint64_t nanoseconds = 0;
};

enum class GateState : std::uint8_t { ahead, holding, passed, expired };

// Waits for a Signal. All of its cells are in host memory.
struct Gate {
  const std::uint32_t* awaited = nullptr;
  std::uint32_t least = 0;
  const std::uint32_t* release = nullptr;  // anything but 0 opens every gate
  std::uint64_t budget_nanoseconds = 0;
  std::uint32_t* state = nullptr;  // gets each GateState
};

RANKTAPE_ANYWHERE std::uint64_t nanoseconds_now() {
#ifdef __CUDA_ARCH__
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
}

// The longer a wait has lasted, the less often it looks.
RANKTAPE_ANYWHERE void doze(std::uint64_t waited_nanoseconds) {
  constexpr std::uint64_t kLongest = 1'000'000;  // all that a GPU's thread can sleep
  const std::uint64_t length =
      waited_nanoseconds / 4 < kLongest ? waited_nanoseconds / 4 : kLongest;
#ifdef __CUDA_ARCH__
  __nanosleep(static_cast<unsigned>(length));
#else
  std::this_thread::sleep_for(std::chrono::nanoseconds(length));
#endif
}

RANKTAPE_ANYWHERE std::uint32_t peek(const std::uint32_t* cell) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile std::uint32_t*>(cell);
#else
  return __atomic_load_n(cell, __ATOMIC_SEQ_CST);
#endif
}

RANKTAPE_ANYWHERE void hold(const Delay& delay) {
  const std::uint64_t start = nanoseconds_now();
  for (std::uint64_t waited = 0; waited < delay.nanoseconds; waited = nanoseconds_now() - start) {
    doze(waited);
  }
}

RANKTAPE_ANYWHERE void hold(const Gate& gate) {
  const auto show = [&](GateState state) { give({gate.state, static_cast<std::uint32_t>(state)}); };
  show(GateState::holding);
  const std::uint64_t start = nanoseconds_now();
  while (true) {
    // The clock comes first, so that time spent preempted cannot expire a gate that is open.
    const std::uint64_t waited = nanoseconds_now() - start;
    if (peek(gate.awaited) >= gate.least || peek(gate.release) != 0) return show(GateState::passed);
    if (waited >= gate.budget_nanoseconds) return show(GateState::expired);
    doze(waited);
  }
}

}  // namespace ranktape::kernels
