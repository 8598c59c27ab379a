// Builds the trace of a long NCCL job with one fault, for tests and benchmarks.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "traces/trace.hpp"

namespace ranktape::testing {

enum class Fault : std::uint8_t {
  count,
  skipped_call,
  early_exit,
  message_size,
  receive_first,
  send_first,
  opposite_orders,
  missing_wait,
  none,
};

struct FaultKind {
  Fault fault;
  const char* name;
  const char* code;
  bool is_escaped;
};

inline constexpr std::array kFaultKinds{
    FaultKind{Fault::count, "count", "collective-mismatch", false},
    FaultKind{Fault::skipped_call, "skipped_call", "collective-mismatch", false},
    FaultKind{Fault::early_exit, "early_exit", "unmatched-call", false},
    FaultKind{Fault::message_size, "message_size", "message-mismatch", false},
    FaultKind{Fault::receive_first, "receive_first", "deadlock", false},
    FaultKind{Fault::send_first, "send_first", "deadlock", true},
    FaultKind{Fault::opposite_orders, "opposite_orders", "deadlock", true},
    FaultKind{Fault::missing_wait, "missing_wait", "buffer-race", true},
};

// A step has five calls: a ring's send and receive, an all_reduce, a broadcast on a second
// communicator, and an all_gather of the all_reduce's result.
class PlantedJob {
 public:
  static constexpr std::int64_t kCallsInStep = 5;
  static constexpr std::uint64_t kCount = 1024;

  struct Plan {
    std::int32_t ranks = 0;
    std::int64_t steps = 0;
    Fault fault = Fault::none;
    std::int32_t culprit = 0;
    std::int64_t faulty_step = 1;  // from 0; the first step makes the ring's connections
  };

  static Trace build(const Plan& plan) {
    PlantedJob job(plan);
    for (job.rank_ = 0; job.rank_ < plan.ranks; ++job.rank_) job.write_tape();
    return std::move(job.trace_);
  }

 private:
  static constexpr std::uint64_t kSpacing = std::uint64_t{1} << 24U;

  explicit PlantedJob(const Plan& plan) : plan_(plan) {
    for (const FaultKind& kind : kFaultKinds)
      hangs_ |= kind.fault == plan.fault && !kind.is_escaped;
    for (std::uint32_t line = 0; line < stacks_.size(); ++line) {
      stacks_[line] = trace_.catalog.intern(
          Stack{{trace_.catalog.intern(Frame{"job.cpp", line, "main", true})}});
    }
  }

  void add(EventBody body) {
    std::vector<Event>& events = trace_.tapes.back().events;
    events.push_back({0, 1 + events.size(), std::move(body)});
  }

  void call(std::uint32_t line, Function function, std::int32_t peer, CommId comm,
            std::uint64_t input, std::uint64_t output, std::uint64_t count = kCount) {
    const Reduction reduction = has_reduction(function) ? Reduction::sum : Reduction::unknown;
    unfinished_.push_back(trace_.tapes.back().events.size());
    add(Call{comm, /*stream=*/function == Function::all_gather ? 3 : comm,
             Signature{function, DataType::float32, reduction, peer, 0, count}, input * kSpacing,
             output * kSpacing, stacks_.at(line)});
  }

  void write_tape() {
    trace_.tapes.push_back({.id = 1 + trace_.tapes.size()});
    for (const StreamId stream : {1U, 2U, 3U}) add(StreamCreate{stream});
    for (const CommId comm : {1U, 2U}) {
      add(CommCreate{comm, Backend::nccl, comm, plan_.ranks, rank_, 0});
      add(Return{});
    }
    for (std::int64_t step = 0; step < plan_.steps; ++step) {
      const Fault fault = step == plan_.faulty_step ? plan_.fault : Fault::none;
      exchange(fault);
      if (fault == Fault::early_exit && rank_ == plan_.culprit) return add(Exit{});
      reduce(rank_ == plan_.culprit ? fault : Fault::none);
      // After a hang the host runs on, and nothing finishes.
      if (!hangs_ || step < plan_.faulty_step) {
        add(Synchronize{Target::device, 0});
        add(Return{});
        for (const EventIndex index : unfinished_) add(Complete{index});
      }
      unfinished_.clear();
    }
    if (!hangs_) add(Exit{});
  }

  void exchange(Fault fault) {
    const std::int32_t next = (rank_ + 1) % plan_.ranks;
    const std::int32_t previous = (rank_ + plan_.ranks - 1) % plan_.ranks;
    const bool is_short = fault == Fault::message_size && rank_ == plan_.culprit;
    const bool is_grouped = fault != Fault::send_first && fault != Fault::receive_first;
    if (is_grouped) add(GroupStart{});
    if (fault == Fault::receive_first) call(1, Function::recv, previous, 1, 0, 2);
    call(2, Function::send, next, 1, 1, 0, is_short ? kCount / 2 : kCount);
    if (fault != Fault::receive_first) call(3, Function::recv, previous, 1, 0, 2);
    if (is_grouped) add(GroupEnd{});
  }

  void reduce(Fault fault) {
    if (fault == Fault::opposite_orders) call(4, Function::broadcast, 0, 2, 4, 4);
    if (fault != Fault::skipped_call) {
      call(5, Function::all_reduce, kNoPeer, 1, 3, 3, fault == Fault::count ? kCount / 2 : kCount);
    }
    if (fault != Fault::opposite_orders) call(6, Function::broadcast, 0, 2, 4, 4);
    add(EventRecord{1, 1});
    if (fault == Fault::missing_wait) {
      add(Copy{3, Memory::device, Memory::device, true, kCount, 3 * kSpacing, 6 * kSpacing, false,
               stacks_.at(7)});
    }
    add(StreamWait{3, 1});
    call(8, Function::all_gather, kNoPeer, 1, 3, 5);
    add(EventRecord{1, 3});
    add(StreamWait{1, 1});
  }

  Plan plan_;
  bool hangs_ = false;
  Trace trace_;
  std::array<Ref<Stack>, 9> stacks_;
  std::int32_t rank_ = 0;
  std::vector<EventIndex> unfinished_;
};

}  // namespace ranktape::testing
