// Memory that the supervisor shares with the processes that it forks. It has no name, so nothing
// is left of it when they are gone.
#pragma once

#include <nccl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <type_traits>

namespace ranktape::gpu {

template <class T>
class Shared : public std::span<T> {
 public:
  static_assert(std::is_trivially_destructible_v<T>);

  explicit Shared(std::size_t count) : std::span<T>(map(count), count) {
    std::uninitialized_value_construct(this->begin(), this->end());
  }
  ~Shared() { munmap(this->data(), this->size_bytes() + 1); }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

 private:
  static T* map(std::size_t count) {  // one byte more, since a mapping cannot be empty
    void* memory = mmap(nullptr, count * sizeof(T) + 1, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    return static_cast<T*>(memory);
  }
};

// A child's last words. The supervisor reads them once the child has ended.
class Message {
 public:
  void set(std::string_view text) { text.copy(text_.data(), text_.size() - 1); }
  std::string get() const { return text_.data(); }

 private:
  std::array<char, 1024> text_{};
};

// All processes go through these together. Each says when it has reached `ready` and `finished`,
// and the supervisor answers with `running` and `dismissed` once all have.
enum class Phase : std::uint8_t { starting, ready, running, finished, dismissed };

// A Call is done when the GPU has finished it, any other step when it has returned.
enum class StepState : std::uint8_t { ahead, begun, done };

struct ProcessBoard {
  std::atomic<Phase> phase{Phase::starting};
  std::atomic<std::uint64_t> steps_done{0};
  std::atomic<std::uint64_t> digest{0};  // a sum, so that the order of completion does not matter
  Message error;
};

struct Board {
  ProcessBoard& process;
  std::span<std::atomic<StepState>> steps;
  std::span<ncclUniqueId> unique_ids;  // the job's; written before `ready`

  void finish(std::size_t step) const {
    steps[step] = StepState::done;
    ++process.steps_done;
  }
};

template <class Condition>
void poll_until(const Condition& holds) {
  constexpr std::chrono::microseconds kPauseMax{5000};
  for (std::chrono::microseconds pause{10}; !holds(); pause = std::min(pause * 2, kPauseMax)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace ranktape::gpu
