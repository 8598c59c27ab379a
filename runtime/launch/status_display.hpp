// Shows a job's status on standard error: in place on a terminal, and now and then in a log.
#pragma once

#include <chrono>
#include <cstddef>
#include <set>
#include <string>

#include "check/status.hpp"

namespace ranktape {

// It changes no mode of the terminal, so there is nothing to restore however the process ends.
class StatusDisplay {
 public:
  StatusDisplay();

  // A log gets a last status at once, if that is news at all.
  void show(const Status& status, bool is_last = false);

 private:
  using Clock = std::chrono::steady_clock;

  void redraw(const Status& status);
  void log(const Status& status, bool is_last);

  bool is_terminal_;
  std::size_t rows_drawn_ = 0;

  Clock::time_point logged_at_;
  Clock::duration log_interval_{};
  std::string logged_headline_;
  std::set<std::string> logged_groups_;
  std::set<std::string> logged_waits_;
};

}  // namespace ranktape
