#pragma once

#include <pthread.h>

#include <mutex>

namespace ranktape::device {

// Locked access to the process's one `State`. The state is made on first use, so that loading the
// library costs nothing; is never destroyed, since exit handlers still call CUDA; and is unlocked
// in a forked child. Never hold two of these at once.
template <typename State>
class Guarded {
 public:
  Guarded() : lock_(shared().mutex) {}
  State* operator->() const { return &shared().state; }

 private:
  struct Shared {
    std::mutex mutex;
    State state;
  };

  static Shared& shared() {
    static Shared* const instance = [] {
      auto* made = new Shared;
      const auto unlock = [] { shared().mutex.unlock(); };
      pthread_atfork([] { shared().mutex.lock(); }, unlock, unlock);
      return made;
    }();
    return *instance;
  }

  std::lock_guard<std::mutex> lock_;
};

}  // namespace ranktape::device
