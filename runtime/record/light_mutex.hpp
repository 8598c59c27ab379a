// A mutex that is released by a plain store, where std::mutex needs a second locked instruction.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace ranktape::recorder {

// Without that instruction, `unlock` can overlook a thread that is just falling asleep. So no
// sleep is longer than a millisecond. It may change errno.
class LightMutex {
 public:
  bool try_lock() noexcept { return is_held_.exchange(1, std::memory_order_acquire) == 0; }

  void lock() noexcept {
    if (!try_lock()) await_turn();
  }

  void unlock() noexcept {
    is_held_.store(0, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (has_sleepers_.load(std::memory_order_relaxed)) wake_one();
  }

 private:
  [[gnu::noinline]] void await_turn() noexcept {
    constexpr timespec kSleepMax{.tv_sec = 0, .tv_nsec = 1'000'000};
    // Whoever wakes sets the flag again, for the others that may still sleep.
    for (has_sleepers_ = true; !try_lock(); has_sleepers_ = true) {
      syscall(SYS_futex, &is_held_, FUTEX_WAIT_PRIVATE, 1, &kSleepMax);
    }
  }

  [[gnu::noinline]] void wake_one() noexcept {
    has_sleepers_ = false;
    syscall(SYS_futex, &is_held_, FUTEX_WAKE_PRIVATE, 1);
  }

  std::atomic<std::uint32_t> is_held_ = 0;
  std::atomic<bool> has_sleepers_ = false;
};

}  // namespace ranktape::recorder
