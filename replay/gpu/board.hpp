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

#include "kernels/pacing.hpp"
#include "replay/gpu/script.hpp"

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

struct ProcessBoard {
  std::atomic<Phase> phase{Phase::starting};
  std::atomic<bool> must_abort{false};
  std::atomic<bool> has_aborted{false};
  std::atomic<bool> was_overtaken{false};  // one thread went on while another was still launching
  std::atomic<bool> reuses_memory{false};  // its buffers are aliased only within launches
  kernels::Tally tally;                    // written before `finished`
  Message error;
};

// What one process shows to its supervisor.
class Board {
 public:
  Board(std::size_t steps, std::size_t gates, std::span<ncclUniqueId> job_ids)
      : unique_ids(job_ids), cells_(1 + steps + gates), steps_(steps) {}

  ProcessBoard& process() const { return process_.front(); }

  // Kernels read and write these.
  std::span<std::uint32_t> cells() const { return cells_; }
  std::uint32_t& release_cell() const { return cells_.front(); }
  std::uint32_t& step_cell(std::size_t step) const { return cells_[1 + step]; }
  std::uint32_t& gate_cell(std::size_t gate) const { return cells_[1 + steps_ + gate]; }

  StepState state_of_step(std::size_t step) const {
    return static_cast<StepState>(kernels::peek(&step_cell(step)));
  }
  kernels::GateState state_of_gate(std::size_t gate) const {
    return static_cast<kernels::GateState>(kernels::peek(&gate_cell(gate)));
  }
  void mark(std::size_t step, StepState state) const {
    kernels::give({&step_cell(step), static_cast<std::uint32_t>(state)});
  }
  void open_gates() const { kernels::give({&release_cell(), 1}); }

  const std::span<ncclUniqueId> unique_ids;  // complete from `running`

 private:
  Shared<ProcessBoard> process_{1};
  Shared<std::uint32_t> cells_;
  std::size_t steps_;
};

template <class Condition>
void poll_until(const Condition& holds) {
  constexpr std::chrono::microseconds kPauseMax{5000};
  for (std::chrono::microseconds pause{10}; !holds(); pause = std::min(pause * 2, kPauseMax)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace ranktape::gpu
