// Forks a worker for each named way of being stuck or of crashing, as stuck_workers.py does.
#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

namespace {

[[gnu::always_inline]] inline void lock_twice(std::mutex& mutex) {
  mutex.lock();
  mutex.lock();  // the second time
}

void deadlocks() {
  std::mutex mutex;
  lock_twice(mutex);
}

// A signal or a debugger would make this call fail.
void polls() {
  epoll_event event{};
  epoll_wait(epoll_create1(0), &event, 1, -1);
}

void spins() {
  if (nice(19) < 0) return;
  for (volatile bool goes_on = true; goes_on;) {
  }
}

void crashes(int* nowhere) { *nowhere = 1; }

void work(const std::string& name) {
  using Notice = void (*)(const char*);
  reinterpret_cast<Notice>(dlsym(RTLD_DEFAULT, "ranktape_notice"))("a worker was here");
  if (name == "deadlocks") deadlocks();
  if (name == "polls") polls();
  if (name == "is_stopped") raise(SIGSTOP);
  if (name == "spins") spins();
  if (name == "crashes") std::thread(crashes, nullptr).join();
}

}  // namespace

int main(int count, char** arguments) {
  for (int rank = 0; rank + 1 < count; ++rank) {
    if (fork() != 0) continue;
    setenv("RANK", std::to_string(rank).c_str(), 1);
    work(arguments[rank + 1]);
    return 0;
  }
  for (int status = 0; wait(&status) > 0; std::fflush(stdout)) {
    std::printf("ended by signal %d\n", WTERMSIG(status));
  }
}
