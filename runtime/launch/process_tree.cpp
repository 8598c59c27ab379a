#include "runtime/launch/process_tree.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>
#include <thread>

namespace ranktape {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A process inside a driver call can outlast even SIGKILL.
constexpr auto kKillPatience = 10s;

struct Status {
  pid_t parent = 0;
  bool has_ended = true;
};

Status status_of(pid_t pid) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));  // the name may hold anything
  char state = 'X';
  Status status;
  fields >> state >> status.parent;
  constexpr int kFieldsBeforeThreads = 15;
  std::string skipped;
  for (int count = 0; count < kFieldsBeforeThreads; ++count) fields >> skipped;
  int threads = 0;
  fields >> threads;
  status.has_ended = (state == 'Z' || state == 'X') && threads <= 1;
  return status;
}

// It compiles for later jobs, and a short job would otherwise never let it finish.
bool builds_a_piece(pid_t pid) {
  std::ifstream variables("/proc/" + std::to_string(pid) + "/environ");
  for (std::string each; std::getline(variables, each, '\0');) {
    if (each == "RANKTAPE_BUILDS_PIECE=1") return true;
  }
  return false;
}

std::vector<pid_t> running_descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator at("/proc", error), end; !error && at != end;
       at.increment(error)) {
    const auto pid = static_cast<pid_t>(std::strtol(at->path().filename().c_str(), nullptr, 10));
    if (pid <= 0) continue;
    if (const Status status = status_of(pid); !status.has_ended)
      children.emplace(status.parent, pid);
  }
  std::vector<pid_t> found{getpid()};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (auto [at, end] = children.equal_range(found[next]); at != end; ++at) {
      found.push_back(at->second);
    }
  }
  found.erase(found.begin());
  std::erase_if(found, builds_a_piece);
  return found;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

bool is_running(pid_t pid) { return !status_of(pid).has_ended; }

SignalQueue::SignalQueue() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);  // respect nohup
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigaddset(&signals, SIGCHLD);
  descriptor_ = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "signalfd");
  // A closed pipe or a file-size limit must be an error to us, and not our end.
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

SignalQueue::~SignalQueue() { close(descriptor_); }

std::optional<SignalQueue::Signal> SignalQueue::next(std::chrono::milliseconds patience) const {
  pollfd request{descriptor_, POLLIN, 0};
  ::poll(&request, 1, static_cast<int>(patience.count()));
  signalfd_siginfo info{};
  while (read(descriptor_, &info, sizeof info) == sizeof info) {
    if (info.ssi_signo != SIGCHLD) {
      return Signal{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL};
    }
  }
  return std::nullopt;
}

ProcessTree::ProcessTree(const std::vector<std::string>& command,
                         const std::vector<std::string>& environment) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawnp(&command_, command.front().c_str(), nullptr, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  }
}

std::optional<JobEnd> ProcessTree::poll() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (pid != command_) continue;
    end_ = WIFSIGNALED(status) ? JobEnd{.signal = WTERMSIG(status)}
                               : JobEnd{.status = WEXITSTATUS(status)};
  }
  return end_;
}

void ProcessTree::signal_command(int signal) const {
  if (!end_) kill(command_, signal);
}

void ProcessTree::end_all(const std::optional<std::vector<pid_t>>& at_once,
                          std::chrono::milliseconds grace) {
  if (at_once) signal_command(SIGKILL);
  for (const pid_t pid : running_descendants()) {
    const bool is_sudden = at_once && std::count(at_once->begin(), at_once->end(), pid) > 0;
    kill(pid, is_sudden ? SIGKILL : SIGTERM);
  }
  const auto deadline = Clock::now() + grace;
  for (;; std::this_thread::sleep_for(20ms)) {
    const std::vector<pid_t> left = running_descendants();
    poll();
    if (left.empty() || Clock::now() > deadline + kKillPatience) return;
    if (Clock::now() < deadline) continue;
    for (const pid_t pid : left) kill(pid, SIGKILL);
  }
}

}  // namespace ranktape
