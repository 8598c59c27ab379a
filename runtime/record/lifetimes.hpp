// Where the hooks keep their state. It is made on first use, is still there while static
// destructors call CUDA, and starts afresh in a forked child, whose locks may be held (I11).
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/record/recorder.hpp"

namespace ranktape::hooks {

template <class T>
struct ForkBound {
  std::uint32_t fork_count = recorder::fork_count();
  T value;

  bool is_inherited() const { return fork_count != recorder::fork_count(); }
};

template <class T>
[[gnu::cold, gnu::noinline]] ForkBound<T>* renew(std::atomic<ForkBound<T>*>& current,
                                                 ForkBound<T>* seen) {
  auto fresh = std::make_unique<ForkBound<T>>();
  return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release() : seen;
}

template <class T>
inline T& per_process() {
  static constinit std::atomic<ForkBound<T>*> current{};
  ForkBound<T>* seen = current.load();
  if (seen == nullptr || seen->is_inherited()) seen = renew(current, seen);
  return seen->value;
}

template <class T>
inline constinit thread_local ForkBound<T>* current_of_thread = nullptr;

template <class T>
[[gnu::cold, gnu::noinline]] ForkBound<T>* renew_for_thread() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit pthread_key_t key{};
  static constinit bool has_key = false;
  pthread_once(&once, [] {
    has_key = pthread_key_create(&key, [](void*) {
                delete current_of_thread<T>;
                current_of_thread<T> = nullptr;
              }) == 0;
  });
  current_of_thread<T> = new ForkBound<T>();
  if (has_key) pthread_setspecific(key, current_of_thread<T>);
  return current_of_thread<T>;
}

// A thread_local T would be destroyed before the main thread runs the static destructors.
template <class T>
inline T& per_thread() {
  ForkBound<T>* seen = current_of_thread<T>;
  if (seen == nullptr || seen->is_inherited()) seen = renew_for_thread<T>();
  return seen->value;
}

// Never reused, unlike the system's thread ids.
inline std::uint64_t thread_serial() {
  static constinit std::atomic<std::uint64_t> latest{};
  static constinit thread_local std::uint64_t serial = 0;
  if (serial == 0) serial = ++latest;
  return serial;
}

}  // namespace ranktape::hooks
