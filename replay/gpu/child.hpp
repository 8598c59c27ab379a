// A forked process that outlives neither this object nor its parent.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

namespace ranktape::gpu {

class Child {
 public:
  // The process ends when `body` does. Throws std::system_error if it cannot start.
  explicit Child(const std::function<void()>& body);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  pid_t pid() const { return pid_; }
  bool has_ended();
  bool has_succeeded() const { return status_ == 0; }
  // Once it has: "exited with status 1", "was ended by signal 9 (Killed)".
  std::string ending() const;

 private:
  pid_t pid_;
  std::optional<int> status_;
};

}  // namespace ranktape::gpu
