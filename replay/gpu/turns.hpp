// Keeps a tape's order across its threads, without letting a call that blocks hold up the thread
// that it is waiting for.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <optional>

namespace ranktape::gpu {

class Turns {
 public:
  using Clock = std::chrono::steady_clock;

  // Returns once the step before has ended, or has used up its patience.
  void await(std::size_t step) {
    std::unique_lock lock(mutex_);
    while (current_ != step) {
      if (current_ + 1 != step || !deadline_) {
        changed_.wait(lock);
      } else if (const Clock::time_point deadline = *deadline_; Clock::now() < deadline) {
        changed_.wait_until(lock, deadline);
      } else {
        advance();
      }
    }
  }

  // The current step may block, so the next one may start this long from now.
  void yield_after(Clock::duration patience) {
    const std::lock_guard lock(mutex_);
    deadline_ = Clock::now() + patience;
    changed_.notify_all();
  }

  // False if the next step has not waited for this one.
  bool end(std::size_t step) {
    const std::lock_guard lock(mutex_);
    if (current_ != step) return false;
    advance();
    return true;
  }

 private:
  void advance() {
    ++current_;
    deadline_.reset();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t current_ = 0;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace ranktape::gpu
