// One line on a terminal that says how far long work has come.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace ranktape {

// Whether text can be drawn over itself there.
bool can_redraw(int descriptor);

// Meters are silent until this is called, and wherever `descriptor` is no terminal. Work that takes
// less than `patience` shows nothing.
void show_progress(int descriptor = STDERR_FILENO,
                   std::chrono::milliseconds patience = std::chrono::milliseconds(500));
// For as long as something else, such as a job, writes to the terminal.
void hide_progress();

// Shows "reading: 12 of 64 tapes (18%)", and erases that when it ends. Of meters that are alive
// together only the oldest shows, so work may have one without knowing who calls it.
class ProgressMeter {
 public:
  // The words must outlive the meter. A total of 0 is unknown. With no unit, only the share shows.
  ProgressMeter(std::string_view work, std::uint64_t total, std::string_view unit = {});
  ~ProgressMeter();
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;

  // From any thread. On a terminal it reads the clock, so call it for a tape or a batch of events.
  void advance(std::uint64_t steps = 1) {
    if (descriptor_ >= 0) draw_if_due(done_.fetch_add(steps, std::memory_order_relaxed) + steps);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void draw_if_due(std::uint64_t done);

  std::string_view work_;
  std::string_view unit_;
  std::uint64_t total_;
  int descriptor_ = -1;  // none if silent
  std::atomic<std::uint64_t> done_ = 0;

  std::mutex mutex_;  // guards the rest
  Clock::time_point due_;
  bool has_drawn_ = false;
};

}  // namespace ranktape
