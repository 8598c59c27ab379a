// Drives a machine from tests, and remembers what finished and which edges it reported.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "sim/machine.hpp"

namespace ranktape::testing {

inline constexpr CommId kWorld = 1;
inline constexpr CommId kOther = 2;
inline constexpr StreamId kStreamA = 1;
inline constexpr StreamId kStreamB = 2;

inline Signature collective(Function function, std::uint64_t count = 4, std::int32_t root = kNoPeer,
                            DataType type = DataType::float32) {
  return {function, type, has_reduction(function) ? Reduction::sum : Reduction::unknown,
          root,     0,    count};
}
inline Signature all_reduce(std::uint64_t count = 4) {
  return collective(Function::all_reduce, count);
}
inline Signature send(std::int32_t peer, std::uint64_t count = 4) {
  return collective(Function::send, count, peer);
}
inline Signature recv(std::int32_t peer, std::uint64_t count = 4) {
  return collective(Function::recv, count, peer);
}

// Every rank is a process with two communicators over all ranks, and non-blocking streams.
class Rig : private Observer {
 public:
  // M17 is off unless a test asks for it, since it would hide the rule under test.
  explicit Rig(std::int32_t ranks, Rules rules = {.peer_connect_blocks = false},
               Backend backend = Backend::nccl, Release release = Release::at_once)
      : machine(rules, release, this), backend_(backend) {
    for (std::int32_t rank = 0; rank < ranks; ++rank) {
      machine.add_process();
      for (const CommId comm : {kWorld, kOther}) {
        submit(rank, CommCreate{.comm = comm,
                                .backend = backend,
                                .key = comm,
                                .size = ranks,
                                .rank = rank,
                                .device = 0});
      }
    }
  }

  Origin submit(ProcessId process, const EventBody& event, ThreadId thread = 0) {
    const Origin origin{process, counts_[process]++};
    last = machine.submit(origin, thread, event);
    return origin;
  }

  Origin call(ProcessId process, const Signature& signature, CommId comm = kWorld,
              StreamId stream = kStreamA, ThreadId thread = 0) {
    return submit(process, Call{comm, backend_ == Backend::gloo ? 0 : stream, signature}, thread);
  }

  std::vector<Origin> group(ProcessId process, const std::vector<Signature>& signatures) {
    submit(process, GroupStart{});
    std::vector<Origin> calls;
    calls.reserve(signatures.size());
    for (const Signature& signature : signatures) calls.push_back(call(process, signature));
    submit(process, GroupEnd{});
    return calls;
  }

  Origin work(ProcessId process, StreamId stream, ThreadId thread = 0) {
    return submit(process, Work{stream}, thread);
  }

  void run() {
    while (!machine.enabled().empty()) machine.finish(machine.take(0));
  }

  bool finishes(Origin origin) {
    run();
    return ends_.contains(origin) && machine.is_reached(ends_.at(origin));
  }

  bool returns(const Outcome& outcome) {
    run();
    return machine.is_reached(outcome.wait);
  }

  Standstill standstill() {
    run();
    return machine.standstill();
  }

  // Whether all of `first` is guaranteed to come before all of `second`.
  bool is_ordered(Origin first, Origin second) const {
    return leads(ends_.at(first), begins_.at(second));
  }
  // Whether `second` cannot end before `first` has begun.
  bool supplies(Origin first, Origin second) const {
    return leads(begins_.at(first), ends_.at(second));
  }

  Machine machine;
  Outcome last;
  std::vector<std::vector<Origin>> retired;

 private:
  void on_edge(Ticket before, Ticket after) override { edges_[before].push_back(after); }
  void on_retired(std::span<const Origin> calls) override {
    retired.emplace_back(calls.begin(), calls.end());
  }

  void on_step_created(const Step& step) override {
    if (step.kind == StepKind::start || step.kind == StepKind::work)
      begins_[step.origin] = step.ticket;
    if (step.kind == StepKind::complete || step.kind == StepKind::work)
      ends_[step.origin] = step.ticket;
  }

  bool leads(Ticket from, Ticket to) const {
    std::set<Ticket> seen;
    for (std::deque<Ticket> work{from}; !work.empty(); work.pop_front()) {
      const auto next = edges_.find(work.front());
      if (!seen.insert(work.front()).second || next == edges_.end()) continue;
      work.insert(work.end(), next->second.begin(), next->second.end());
    }
    return seen.contains(to);
  }

  Backend backend_;
  std::map<ProcessId, EventIndex> counts_;
  std::map<Ticket, std::vector<Ticket>> edges_;
  std::map<Origin, Ticket> begins_;
  std::map<Origin, Ticket> ends_;
};

}  // namespace ranktape::testing
