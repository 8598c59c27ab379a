// Drives the machine for a live job: submits the ranks' events, hands each enabled step to the
// process that must carry it out, and answers the threads that wait. It has no thread and no
// socket, and knows the time only as it is told.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/virtual/arena.hpp"
#include "runtime/virtual/coordinator.hpp"
#include "runtime/virtual/protocol.hpp"
#include "sim/machine.hpp"

namespace ranktape {

class Dispatcher : private Observer {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Send = std::function<void(ProcessId, const protocol::Notice&)>;

  Dispatcher(Arena& arena, const Schedule& schedule, Send send);

  ProcessId add_process(std::uint32_t pid = 0);
  void remove_process(ProcessId process);

  // Throws if the request makes no sense.
  void handle(ProcessId process, const protocol::Request& request, Time now);

  // While this is true, `review_limited_waits` must be called every few milliseconds.
  bool has_limited_waits() const;
  void review_limited_waits(Time now);

  CoordinatorStatus status();
  void look_ahead();

 private:
  struct ThreadState {
    std::uint32_t group_depth = 0;
    std::vector<Origin> group_calls;
  };

  // Memory that the job has freed, and that unfinished work may still touch.
  struct FreedMemory {
    protocol::Reclaim request;
    std::vector<Ticket> work;
  };

  struct ProcessState {
    std::uint32_t pid = 0;
    bool is_gone = false;
    EventIndex events = 0;
    std::uint64_t deferred = 0;    // calls, copies and other work, ever
    std::uint64_t unfinished = 0;  // of those
    std::uint64_t settled = 0;     // `deferred`, when nothing was last unfinished
    std::unordered_map<ThreadId, ThreadState> threads;
    std::unordered_map<StreamId, std::uint64_t> histories;  // a hash of each stream's calls
    std::deque<FreedMemory> freed;
    std::uint64_t freed_bytes = 0;
  };

  struct CallState {
    protocol::PlacedCall placed;
    protocol::Scalar scalar;
    std::uint32_t communicator = 0;
    std::uint64_t history = 0;  // of its stream, up to and including this call
    Arena::Block input;
    bool has_steps = false;
    bool is_finished = false;
    bool is_orphaned = false;  // its process ended without giving its input
  };

  // A step that a process is carrying out. It keeps its blocks even if an abort retires the calls.
  struct RunningStep {
    Step step;
    std::uint64_t history = 0;
    std::vector<Arena::Block> blocks;
  };

  struct Wait {
    ProcessId process = 0;
    ThreadId thread = 0;
    protocol::QuestionId question = 0;
    Ticket ticket;
    Result result = Result::success;
    std::optional<Time> deadline;
    bool may_look_ahead = false;
    Origin origin;
    std::optional<BlockedCall> blocked_call;
  };

  void on_step_created(const Step& step) override;
  void on_retired(std::span<const Origin> calls) override;

  void submit(ProcessId process, const protocol::Submit& request);
  void accept_call(Origin origin, const Call& call, const protocol::Scalar& scalar);
  void close_group(ThreadState& thread);
  void mark_aborted(ProcessId process, CommId comm);
  void step_done(ProcessId process, const protocol::StepDone& done);

  void hold_back(ProcessId process, const protocol::Reclaim& request);

  void advance();
  void reclaim(ProcessId process);
  void start(const Step& step);
  void complete(const Step& step);
  void work(const Step& step);
  protocol::StepId begin_running(RunningStep running);
  void finish(const Step& step);
  void mark_finished(ProcessId process, CallState& call);
  void count_finished(ProcessId process);

  void answer(ProcessId process, protocol::Answer answer);
  bool give_up(const std::function<bool(const Wait&)>& should, Result result);
  Standstill standstill_without_limited_waits();
  bool waits_for_gone_process(const Standstill& standstill) const;

  Arena& arena_;
  std::uint64_t seed_;
  Send send_;
  Machine machine_;
  std::vector<ProcessState> processes_;
  std::map<Origin, CallState> calls_;
  std::map<Origin, std::uint64_t> tasks_;
  std::unordered_map<protocol::StepId, RunningStep> running_;
  protocol::StepId last_step_ = 0;
  std::vector<Wait> waits_;
  std::unordered_map<std::uint64_t, std::uint64_t> keys_given_;  // by asker
  bool has_changed_since_review_ = false;
  bool is_looking_ahead_ = false;
  CoordinatorStatus status_;  // but for `is_faulty`
};

}  // namespace ranktape
