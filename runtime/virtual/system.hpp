// What both ends need from the operating system. Failures throw std::system_error.
#pragma once

#include <unistd.h>

#include <functional>
#include <string>
#include <thread>
#include <utility>

namespace ranktape {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  // Takes a system call's result. If that is a failure, throws with `what` and errno.
  Descriptor(int result, const char* what);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_ = -1;
};

Descriptor listen_on(const std::string& path);  // accepting from it never blocks
Descriptor connect_to(const std::string& path);

// False if the peer is gone.
bool send_descriptor(const Descriptor& socket, const Descriptor& passenger);
Descriptor receive_descriptor(const Descriptor& socket);

// A thread that takes none of the process's signals.
std::thread start_quiet_thread(const char* name, std::function<void()> body);

}  // namespace ranktape
