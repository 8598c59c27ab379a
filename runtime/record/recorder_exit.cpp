#include "runtime/record/recorder_exit.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "runtime/record/fingerprint_devices.hpp"

#include "traces/environment.hpp"

extern "C" {
// The launcher reads these two from outside, by their names.
[[gnu::visibility("default")]] volatile pthread_t ranktape_crashing_thread = 0;
[[gnu::visibility("default")]] void* volatile ranktape_crash_context = nullptr;
// Null in a process that did not start as a Python.
[[gnu::weak, gnu::visibility("default")]] const char* Py_GetVersion();
}

namespace ranktape::recorder {
namespace {

constexpr int kLingerMs = 300;  // for the launcher to take the stack
constexpr int kWaitForCrashMs = 2000;

bool has_launcher = false;
std::atomic<pid_t> crashing_process = 0;
std::array<struct sigaction, NSIG> earlier_actions;

bool is_crash(int signal) { return signal != SIGHUP && signal != SIGINT && signal != SIGTERM; }

// While one thread lingers over its crash, no other may end the process in another way.
void yield_to_crash() {
  if (crashing_process != getpid() || ranktape_crashing_thread == pthread_self()) return;
  constexpr int kStepMs = 10;  // signals may cut each step short
  for (int waited = 0; waited < kWaitForCrashMs; waited += kStepMs) poll(nullptr, 0, kStepMs);
}

void linger() {
  if (has_launcher) poll(nullptr, 0, kLingerMs);
}

// The signal tells a rank that crashed from one that its launcher ended afterwards.
void on_fatal_signal(int signal, siginfo_t* /*details*/, void* context) {
  // A handler that was installed later may be calling us as its predecessor, and then carry on.
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  if (current.sa_sigaction != on_fatal_signal) {
    if (earlier_actions[signal].sa_handler != SIG_DFL) earlier_actions[signal].sa_handler(signal);
    return;
  }
  if (is_crash(signal) && crashing_process.exchange(getpid()) != getpid()) {
    ranktape_crashing_thread = pthread_self();
    ranktape_crash_context = context;
    note_signal(signal, linger);
  } else {
    yield_to_crash();
    note_signal(signal, [] {});
  }
  sigaction(signal, &earlier_actions[signal], nullptr);
  raise(signal);
}

// Python's faulthandler prints the stacks and lets the signal take its course, so we may go first.
// The interpreter's other handler, which runs the job's own code, is not set with SA_NODEFER.
bool is_faulthandler(int signal, const struct sigaction& action) {
  Dl_info handler{};
  Dl_info python{};
  return is_crash(signal) && (action.sa_flags & SA_NODEFER) != 0 &&
         dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
         dladdr(reinterpret_cast<void*>(Py_GetVersion), &python) != 0 &&
         handler.dli_fbase == python.dli_fbase;
}

void watch_signal(int signal) {
  struct sigaction action {};
  if (sigaction(signal, nullptr, &action) != 0) return;
  if (action.sa_handler != SIG_DFL && !is_faulthandler(signal, action)) return;
  earlier_actions[signal] = action;
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO;
  sigfillset(&action.sa_mask);
  sigaction(signal, &action, nullptr);
}

void on_exit_with(int status, void* /*unused*/) {
  yield_to_crash();
  note_exit(status);
}

[[noreturn]] void exit_at_once(int status) {
  if (status == 0) fingerprints::await_results();
  on_exit_with(status, nullptr);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

void watch_for_exit() noexcept {
  static std::atomic_flag is_watching;  // a forked child inherits the handlers with the flag
  if (is_watching.test_and_set()) return;
  has_launcher = std::getenv(environment::kLauncher) != nullptr;
  on_exit(on_exit_with, nullptr);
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
