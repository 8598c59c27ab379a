// A process's line to the coordinator, and the threads that carry out the steps it is given.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "runtime/virtual/protocol.hpp"
#include "runtime/virtual/system.hpp"

namespace ranktape::ordering {

// The coordinator cannot be reached. The message says why.
struct Disconnected : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a Copy or a Work does when its turn comes.
struct Task {
  std::function<void()> run;
  bool may_block = false;   // the job's own code, which must not hold up other streams' steps
  bool runs_apart = false;  // a kernel that waits, and must hold up nothing but its stream
};

// Thread-safe. Requests reach the coordinator in the order of the calls that made them. Its threads
// run until the process ends, so it is never destroyed.
class Connection {
 public:
  using Reply = std::future<protocol::Answer>;  // `get` throws Disconnected

  explicit Connection(const std::string& socket);  // throws Disconnected

  template <class Question>
  Reply ask(Question question) {
    Reply reply = expect_answer(question.question);
    send(std::move(question));
    return reply;
  }
  void send(const protocol::Request& request);
  // For requests that nobody waits for: they go out with the next that is sent.
  void send_later(const protocol::Request& request);

  std::uint64_t add_task(Task task);

  // The latest Answer::settled.
  std::uint64_t settled() const { return settled_; }
  void throw_if_lost() const;

  // I11: a forked child lets go of the socket, so that the parent's end is noticed.
  void abandon_in_child() const { close(socket_.get()); }

 private:
  struct BlockingStep {
    protocol::StepId step = 0;
    std::function<void()> run;
  };

  Reply expect_answer(protocol::QuestionId& question);
  void flush();
  void serve();
  void accept(const protocol::Answer& answer);
  void run_task(const protocol::RunTask& step);
  void run_blocking_steps();

  Descriptor socket_;
  std::byte* arena_ = nullptr;
  std::atomic<std::uint64_t> settled_ = 0;
  std::atomic<bool> is_lost_ = false;

  std::mutex outbox_mutex_;
  std::string outbox_;

  std::mutex mutex_;  // guards what follows
  std::uint64_t last_number_ = 0;
  std::unordered_map<protocol::QuestionId, std::promise<protocol::Answer>> questions_;
  std::unordered_map<std::uint64_t, Task> tasks_;
  std::deque<BlockingStep> blocking_steps_;
  bool has_blocking_thread_ = false;
  std::condition_variable has_blocking_step_;
};

}  // namespace ranktape::ordering
