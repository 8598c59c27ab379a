// Builds the trace of a PyTorch job in memory, as the recorder would have written it.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "traces/hash.hpp"

namespace ranktape::testing {

inline constexpr std::uint32_t kDefaultGroup = 1;
inline constexpr std::uint64_t kSecondUs = 1'000'000;

struct Op {
  Function function = Function::all_reduce;
  std::vector<std::int64_t> shape{4};
  std::uint32_t line = 10;
  std::uint32_t group = kDefaultGroup;
  std::int32_t peer = kNoPeer;
  DataType type = DataType::float32;
  Reduction reduction = Reduction::sum;
  std::vector<std::int64_t> strides;
  std::string via;  // a library function between the user's line and the call
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> receive_counts;
};

struct Parameter {
  std::string name;
  Tensor tensor{DataType::float32, "cuda:0", {2, 2}, {2, 1}};
  bool is_replicated = true;
};

class TestJob {
 public:
  explicit TestJob(std::int32_t size, Backend backend = Backend::nccl) : backend_(backend) {
    trace.tapes.resize(size + 1);
    trace.tapes.back() = {.id = kLauncher, .process = {.role = Role::launcher}};
    for (std::int32_t rank = 0; rank < size; ++rank) {
      all.push_back(rank);
      trace.tapes[rank] = {.id = kLauncher + 1 + rank,
                           .process = {.launcher = kLauncher, .directory = "/job"}};
      add(rank, Identity{rank, size});
    }
    for (const std::int32_t rank : all) join(rank, kDefaultGroup, all);
  }

  EventIndex add(std::int32_t rank, EventBody body) {
    std::vector<Event>& events = trace.tapes[rank].events;
    events.push_back({0, now_us_ += 10, std::move(body)});
    return events.size() - 1;
  }
  void add_to_launcher(EventBody body) {
    add(static_cast<std::int32_t>(all.size()), std::move(body));
  }
  void pass_seconds(std::uint64_t seconds) { now_us_ += seconds * kSecondUs; }
  std::uint64_t now_us() const { return now_us_; }

  Ref<Stack> stack(std::uint32_t line, const std::string& via = "") {
    Stack made;
    if (!via.empty()) made.frames.push_back(trace.catalog.intern(Frame{"/lib/torch.py", 1, via}));
    made.frames.push_back(
        trace.catalog.intern(Frame{"/job/train.py", line, "main", true, "  out = net(x)", 8, 14}));
    return trace.catalog.intern(std::move(made));
  }

  void join(std::int32_t rank, std::uint32_t group, const Ranks& members) {
    const ProcessGroup definition{std::to_string(group - 1),
                                  group == kDefaultGroup ? "default_pg" : "", "", members, true};
    add(rank, GroupJoin{group, trace.catalog.intern(definition), stack(1)});
    const auto place = std::find(members.begin(), members.end(), rank) - members.begin();
    add(rank,
        CommCreate{group, backend_, hash_of(group, members.front(), members.back()),
                   static_cast<std::int32_t>(members.size()), static_cast<std::int32_t>(place)});
    add(rank, Return{});
  }

  // Issues the operation without waiting for it, and returns its Call.
  EventIndex issue(std::int32_t rank, const Op& op) {
    std::uint64_t count = 1;
    for (const std::int64_t size : op.shape) count *= size;
    Signature signature{
        op.function, op.type, has_reduction(op.function) ? op.reduction : Reduction::unknown,
        op.peer,     0,       op.function == Function::all_to_all ? kUnknownCount : count};
    if (op.function == Function::barrier) signature = {Function::barrier};
    const Operation operation{
        std::string(name_of(op.function)),
        op.group,
        signature,
        {trace.catalog.intern(Tensor{op.type, "cuda:0", op.shape, op.strides})},
        {},
        op.send_counts,
        op.receive_counts};
    add(rank, SpanBegin{trace.catalog.intern(operation), stack(op.line, op.via)});
    if (op.function == Function::barrier && backend_ == Backend::nccl) {  // P3
      signature = {Function::all_reduce, DataType::float32, Reduction::sum, kNoPeer, 0, 1};
    }
    const EventIndex call =
        add(rank, Call{op.group, backend_ == Backend::nccl ? 1U : 0U, signature});
    add(rank, SpanEnd{});
    return call;
  }

  // Issues the operation and waits for it, with no answer.
  void enter(const Ranks& ranks, const Op& op) {
    for (const std::int32_t rank : ranks) {
      const EventIndex call = issue(rank, op);
      add(rank,
          backend_ == Backend::gloo ? EventBody(WaitCall{call}) : Synchronize{Target::stream, 1});
    }
  }

  void finish(const Ranks& ranks, const Op& op) {
    for (const std::int32_t rank : ranks) add(rank, Complete{issue(rank, op)});
  }

  Ref<Layout> layout(const std::vector<Parameter>& parameters) {
    Layout made;
    for (const Parameter& each : parameters) {
      made.entries.push_back({trace.catalog.text(each.name), trace.catalog.intern(each.tensor),
                              false, true, each.is_replicated});
    }
    return trace.catalog.intern(std::move(made));
  }

  void wrap(const Ranks& ranks, const std::vector<Parameter>& parameters) {
    for (const std::int32_t rank : ranks) {
      add(rank,
          ModelWrapped{1, trace.catalog.text("DDP"), kDefaultGroup, layout(parameters), stack(5)});
    }
  }

  void forward(const Ranks& ranks, bool is_training = true) {
    for (const std::int32_t rank : ranks)
      add(rank, ModelInput{1, {}, is_training, is_training, stack(20)});
  }

  void raise(std::int32_t rank, const std::string& message, bool is_communication = false) {
    add(rank, Exception{trace.catalog.text("RuntimeError"), trace.catalog.text(message), stack(30),
                        is_communication});
    add(rank, Exit{1});
  }

  void exit(const Ranks& ranks, Exit how = {}) {
    for (const std::int32_t rank : ranks) add(rank, how);
  }

  Report check(const CheckOptions& options = {}) const { return check_trace(trace, options); }

  Trace trace;
  Ranks all;

 private:
  static constexpr std::uint64_t kLauncher = 100;

  Backend backend_;
  std::uint64_t now_us_ = 1000 * kSecondUs;
};

}  // namespace ranktape::testing
