#include "runtime/record/recorder_exit.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace ranktape::recorder {
namespace {

// The signal tells a rank that crashed from one that its launcher ended afterwards.
void on_fatal_signal(int signal) {
  // A handler that was installed later may be calling us as its predecessor, and then carry on.
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  if (current.sa_handler != on_fatal_signal) return;
  note_signal(signal);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

void watch_signal(int signal) {
  struct sigaction action {};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK;
  sigaction(signal, &action, nullptr);
}

[[noreturn]] void exit_at_once(int status) {
  note_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

void watch_for_exit() noexcept {
  static std::atomic_flag is_watching;  // a forked child inherits the handlers with the flag
  if (is_watching.test_and_set()) return;
  on_exit([](int status, void* /*unused*/) { note_exit(status); }, nullptr);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    watch_signal(signal);
  }
}

}  // namespace ranktape::recorder

// Python's forked workers leave this way, past every exit handler.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] void _exit(int status) {
  ranktape::recorder::exit_at_once(status);
}
extern "C" [[gnu::visibility("default")]] void _Exit(int status) noexcept {
  ranktape::recorder::exit_at_once(status);
}
// NOLINTEND(bugprone-reserved-identifier)
