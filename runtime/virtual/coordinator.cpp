#include "runtime/virtual/coordinator.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <limits>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/virtual/arena.hpp"
#include "runtime/virtual/dispatcher.hpp"
#include "runtime/virtual/protocol.hpp"
#include "runtime/virtual/system.hpp"

namespace ranktape {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kReviewInterval{2};

// What epoll reports in place of a process.
constexpr std::uint32_t kListenerTag = std::numeric_limits<std::uint32_t>::max();
constexpr std::uint32_t kAlarmTag = kListenerTag - 1;

// The coordinator never blocks on a peer, so a stopped rank cannot hold up the others.
struct Peer {
  Descriptor socket;
  protocol::Inbox<protocol::Request> inbox;
  std::string outbox;
  bool awaits_room = false;
};

}  // namespace

struct Coordinator::State {
  State(const std::filesystem::path& socket, const Schedule& schedule)
      : path(socket),
        listener(listen_on(socket)),
        dispatcher(arena, schedule, [this](ProcessId process, const protocol::Notice& notice) {
          protocol::append_message(notice, peers.at(process).outbox);
        }) {
    watch(EPOLL_CTL_ADD, listener, EPOLLIN | EPOLLET, kListenerTag);
    watch(EPOLL_CTL_ADD, alarm, EPOLLIN, kAlarmTag);
  }

  void watch(int operation, const Descriptor& file, std::uint32_t events, std::uint32_t tag) const {
    epoll_event event{.events = events, .data = {.u32 = tag}};
    epoll_ctl(poller.get(), operation, file.get(), &event);
  }

  void serve() {
    std::array<epoll_event, 64> events{};
    Clock::time_point next_review;
    std::unique_lock lock(mutex);
    while (!is_stopping) {
      const int timeout_ms = dispatcher.has_limited_waits() ? kReviewInterval.count() : -1;
      lock.unlock();
      const int count = epoll_wait(poller.get(), events.data(), events.size(), timeout_ms);
      lock.lock();
      for (int i = 0; i < count; ++i) attend(events[i].data.u32);
      if (const Clock::time_point now = Clock::now(); now >= next_review) {
        dispatcher.review_limited_waits(now);
        next_review = now + kReviewInterval;
      }
      flush();
    }
  }

  void attend(std::uint32_t tag) {
    if (tag == kListenerTag) {
      accept_peers();
    } else if (tag == kAlarmTag) {
      eventfd_t rings = 0;
      eventfd_read(alarm.get(), &rings);
    } else if (peers.contains(tag) && !receive(tag)) {
      // Closing is not enough while a child that is being forked shares the descriptor.
      watch(EPOLL_CTL_DEL, peers.at(tag).socket, 0, tag);
      dispatcher.remove_process(tag);
      peers.erase(tag);
    }
  }

  void accept_peers() {
    while (true) {
      const int number = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (number < 0) {
        if (errno == ECONNABORTED) continue;
        if (errno != EAGAIN) std::perror("ranktape: the virtual GPUs cannot accept a process");
        return;
      }
      Descriptor socket(number, "cannot accept a process");
      if (!send_descriptor(socket, arena.file())) continue;
      ucred peer{};
      socklen_t size = sizeof peer;
      getsockopt(number, SOL_SOCKET, SO_PEERCRED, &peer, &size);
      const ProcessId process = dispatcher.add_process(static_cast<std::uint32_t>(peer.pid));
      watch(EPOLL_CTL_ADD, socket, EPOLLIN, process);
      peers[process].socket = std::move(socket);
    }
  }

  // Handles all that the process has sent. False if it is gone.
  bool receive(ProcessId process) {
    Peer& peer = peers.at(process);
    try {
      while (true) {
        const ssize_t count = recv(peer.socket.get(), buffer.data(), buffer.size(), 0);
        if (count <= 0) return count < 0 && errno == EAGAIN;
        peer.inbox.add({buffer.data(), static_cast<std::size_t>(count)});
        while (const auto request = peer.inbox.next()) {
          dispatcher.handle(process, *request, Clock::now());
        }
      }
    } catch (const std::exception& error) {
      std::fprintf(stderr, "ranktape: the virtual GPUs dropped a process: %s\n", error.what());
      return false;
    }
  }

  void flush() {
    for (auto& [process, peer] : peers) {
      if (peer.outbox.empty()) continue;
      const ssize_t count =
          send(peer.socket.get(), peer.outbox.data(), peer.outbox.size(), MSG_NOSIGNAL);
      if (count > 0) peer.outbox.erase(0, static_cast<std::size_t>(count));
      if (count < 0 && errno != EAGAIN) peer.outbox.clear();  // `receive` will find it gone
      if (peer.awaits_room == peer.outbox.empty()) {
        peer.awaits_room = !peer.outbox.empty();
        watch(EPOLL_CTL_MOD, peer.socket, peer.awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, process);
      }
    }
  }

  void wake() const { eventfd_write(alarm.get(), 1); }

  const std::filesystem::path path;
  const Descriptor poller{epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll instance"};
  const Descriptor alarm{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd"};
  const Descriptor listener;

  std::mutex mutex;  // guards what follows
  bool is_stopping = false;
  std::array<char, 1U << 16U> buffer{};
  std::map<ProcessId, Peer> peers;
  Arena arena;
  Dispatcher dispatcher;

  std::thread thread;
};

Coordinator::Coordinator(const std::filesystem::path& socket, const Schedule& schedule)
    : state_(std::make_unique<State>(socket, schedule)) {
  state_->thread = start_quiet_thread("coordinator", [state = state_.get()] { state->serve(); });
}

Coordinator::~Coordinator() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->is_stopping = true;
  }
  state_->wake();
  state_->thread.join();
  unlink(state_->path.c_str());
}

void Coordinator::look_ahead() {
  const std::lock_guard lock(state_->mutex);
  state_->dispatcher.look_ahead();
  state_->wake();
}

CoordinatorStatus Coordinator::status() const {
  const std::lock_guard lock(state_->mutex);
  state_->accept_peers();
  std::vector<ProcessId> processes;
  processes.reserve(state_->peers.size());
  for (const auto& [process, peer] : state_->peers) processes.push_back(process);
  for (const ProcessId process : processes) state_->attend(process);

  CoordinatorStatus status = state_->dispatcher.status();
  state_->wake();  // it has messages to send, and perhaps new deadlines
  return status;
}

}  // namespace ranktape
