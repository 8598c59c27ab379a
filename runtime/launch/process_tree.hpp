// Starts the job, and ends it together with everything that it started.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "traces/events.hpp"

namespace ranktape {

// Whether the process exists and has not yet ended.
bool is_running(pid_t pid);

// Holds back SIGINT, SIGTERM, SIGHUP and their like for `next`. Make it before any thread.
class SignalQueue {
 public:
  struct Signal {
    int number = 0;
    bool is_from_terminal = false;  // then the job has it too
  };

  SignalQueue();
  ~SignalQueue();
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;

  // Returns early, with nothing, when a child ends.
  std::optional<Signal> next(std::chrono::milliseconds patience) const;

 private:
  int descriptor_ = -1;
};

// This process adopts the job's orphans, so that they stay its descendants even when a launcher
// such as torchrun has put them in sessions of their own.
class ProcessTree {
 public:
  // Throws std::system_error if the command cannot be started.
  ProcessTree(const std::vector<std::string>& command, const std::vector<std::string>& environment);

  // How the command itself ended, once it has.
  std::optional<JobEnd> poll();
  void signal_command(int signal) const;

  // Ends every descendant. The command and the processes in `at_once` get no notice. The others
  // get SIGTERM and `grace`, in which Python's resource tracker clears up shared memory.
  void end_all(const std::optional<std::vector<pid_t>>& at_once, std::chrono::milliseconds grace);

 private:
  pid_t command_ = 0;
  std::optional<JobEnd> end_;
};

}  // namespace ranktape
