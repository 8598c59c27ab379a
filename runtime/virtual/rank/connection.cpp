#include "runtime/virtual/rank/connection.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "runtime/virtual/rank/transfer.hpp"

namespace ranktape::ordering {
namespace {

constexpr const char* kLost = "lost the virtual GPUs' coordinator: `ranktape sim` has ended";
constexpr std::size_t kBatchBytes = 4096;

std::byte* map_arena(const Descriptor& file) {
  void* arena = mmap(nullptr, protocol::kArenaBytes, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (arena == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot reserve addresses for its arena (is `ulimit -v` set?)");
  }
  madvise(arena, protocol::kArenaBytes, MADV_DONTFORK);
  madvise(arena, protocol::kArenaBytes, MADV_DONTDUMP);
  return static_cast<std::byte*>(arena);
}

}  // namespace

Connection::Connection(const std::string& socket) {
  try {
    socket_ = connect_to(socket);
    arena_ = map_arena(receive_descriptor(socket_));
    start_quiet_thread("ranktape-gpu", [this] { serve(); }).detach();
  } catch (const std::system_error& error) {
    throw Disconnected(std::string("cannot use the virtual GPUs' coordinator: ") + error.what());
  }
}

void Connection::throw_if_lost() const {
  if (is_lost_) throw Disconnected(kLost);
}

Connection::Reply Connection::expect_answer(protocol::QuestionId& question) {
  const std::lock_guard lock(mutex_);
  throw_if_lost();
  question = ++last_number_;
  return questions_[question].get_future();
}

std::uint64_t Connection::add_task(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_[++last_number_] = std::move(task);
  return last_number_;
}

void Connection::send(const protocol::Request& request) {
  const std::lock_guard lock(outbox_mutex_);
  protocol::append_message(request, outbox_);
  flush();
}

void Connection::send_later(const protocol::Request& request) {
  const std::lock_guard lock(outbox_mutex_);
  protocol::append_message(request, outbox_);
  if (outbox_.size() >= kBatchBytes) flush();
}

void Connection::flush() {
  for (std::string_view rest = outbox_; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      shutdown(socket_.get(), SHUT_RDWR);  // `serve` then fails the open questions
      break;
    }
  }
  outbox_.clear();
}

void Connection::serve() {
  const Overloaded carry_out{[this](const protocol::Answer& answer) { accept(answer); },
                             [this](const protocol::RunTask& step) { run_task(step); },
                             [this](const protocol::Publish& step) {
                               publish(step, arena_);
                               send(protocol::StepDone{step.step});
                             },
                             [this](const protocol::Deliver& step) {
                               send(protocol::StepDone{step.step, deliver(step, arena_)});
                             }};

  protocol::Inbox<protocol::Notice> inbox;
  std::array<char, 1U << 14U> buffer{};
  while (true) {
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    inbox.add({buffer.data(), static_cast<std::size_t>(count)});
    while (const auto notice = inbox.next()) std::visit(carry_out, *notice);
  }

  const std::lock_guard lock(mutex_);
  is_lost_ = true;
  for (auto& [question, promise] : questions_) {
    promise.set_exception(std::make_exception_ptr(Disconnected(kLost)));
  }
  questions_.clear();
}

void Connection::accept(const protocol::Answer& answer) {
  settled_ = answer.settled;
  std::unique_lock lock(mutex_);
  const auto question = questions_.extract(answer.question);
  lock.unlock();
  question.mapped().set_value(answer);
}

void Connection::run_task(const protocol::RunTask& step) {
  std::unique_lock lock(mutex_);
  Task task = std::move(tasks_.extract(step.task).mapped());
  if (task.runs_apart) {
    start_quiet_thread("ranktape-wait", [this, id = step.step, run = std::move(task.run)] {
      run();
      send(protocol::StepDone{id});
    }).detach();
    return;
  }
  if (task.may_block) {
    // S7: host functions may be serialised across streams, so one thread serves them all.
    if (!std::exchange(has_blocking_thread_, true)) {
      start_quiet_thread("ranktape-host", [this] { run_blocking_steps(); }).detach();
    }
    blocking_steps_.push_back({step.step, std::move(task.run)});
    has_blocking_step_.notify_one();
    return;
  }
  lock.unlock();
  task.run();
  if (step.step != 0) send(protocol::StepDone{step.step});
}

void Connection::run_blocking_steps() {
  while (true) {
    std::unique_lock lock(mutex_);
    has_blocking_step_.wait(lock, [this] { return !blocking_steps_.empty(); });
    const BlockingStep next = std::move(blocking_steps_.front());
    blocking_steps_.pop_front();
    lock.unlock();
    next.run();
    send(protocol::StepDone{next.step});
  }
}

}  // namespace ranktape::ordering
