#include "traces/warning.hpp"

#include <libgen.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>

namespace ranktape {

bool take_ticket(const char* ticket) noexcept {
  if (ticket == nullptr || *ticket == '\0' || unlink(ticket) == 0 || errno != ENOENT) return true;
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s", ticket);
  return access(dirname(path.data()), F_OK) != 0;
}

void warn(std::string_view text) noexcept {
  sigset_t blocked;
  sigset_t previous;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  if (dprintf(STDERR_FILENO, "ranktape: %.*s\n", static_cast<int>(text.size()), text.data()) < 0 &&
      (errno == EPIPE || errno == EFBIG)) {
    sigset_t raised;
    sigemptyset(&raised);
    sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
    const timespec at_once{};
    sigtimedwait(&raised, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace ranktape
