#include "replay/gpu/child.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace ranktape::gpu {
namespace {

// Being noexcept, it never unwinds into the parent's frames.
[[noreturn]] void live(pid_t parent, const std::function<void()>& body) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::_Exit(EXIT_FAILURE);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // NCCL logs to stdout, which belongs to the report
  body();
  std::exit(EXIT_SUCCESS);
}

pid_t start(const std::function<void()>& body) {
  std::fflush(nullptr);  // or the child would write it again
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid == 0) live(parent, body);
  return pid;
}

}  // namespace

Child::Child(const std::function<void()>& body) : pid_(start(body)) {}

Child::~Child() {
  if (has_ended()) return;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool Child::has_ended() {
  int status = 0;
  // It fails, and leaves no status, if whoever started us ignores SIGCHLD.
  if (!status_ && waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
  return status_.has_value();
}

std::string Child::ending() const {
  const int status = status_.value_or(0);
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace ranktape::gpu
