// Builds the trace of a job on two NCCL communicators and three streams, in memory.
#pragma once

#include <string>

#include "check/check.hpp"

namespace ranktape::testing {

inline constexpr std::uint64_t kBufferBytes = 1024;

class NativeJob {
 public:
  explicit NativeJob(std::int32_t size) {
    trace.tapes.resize(size);
    for (std::int32_t rank = 0; rank < size; ++rank) {
      trace.tapes[rank].id = rank + 1;
      for (const StreamId stream : {1U, 2U, 3U}) add(rank, StreamCreate{stream});
      for (const CommId comm : {1U, 2U}) {
        add(rank, CommCreate{comm, Backend::nccl, comm, size, rank, 0});
      }
    }
  }

  EventIndex add(std::int32_t rank, EventBody body, ThreadId thread = 0) {
    std::vector<Event>& events = trace.tapes[rank].events;
    events.push_back({thread, now_us_ += 10, std::move(body)});
    return events.size() - 1;
  }

  Ref<Stack> stack(std::uint32_t line, const std::string& library_file = "") {
    Stack made;
    if (!library_file.empty()) made.frames.push_back(trace.catalog.intern(Frame{library_file, 1}));
    made.frames.push_back(trace.catalog.intern(Frame{"train.cpp", line, "main", true}));
    return trace.catalog.intern(std::move(made));
  }

  // Of kBufferBytes, and in place unless `output` is given. The line is 10 plus the communicator.
  EventIndex call(std::int32_t rank, Function function, std::int32_t peer, CommId comm,
                  StreamId stream, std::uint64_t input, std::uint64_t output = 0) {
    const Signature signature{function,
                              DataType::uint8,
                              has_reduction(function) ? Reduction::sum : Reduction::unknown,
                              peer,
                              0,
                              kBufferBytes};
    return add(
        rank, Call{comm, stream, signature, input, output == 0 ? input : output, stack(10 + comm)});
  }
  EventIndex all_reduce(std::int32_t rank, CommId comm, StreamId stream, std::uint64_t buffer) {
    return call(rank, Function::all_reduce, kNoPeer, comm, stream, buffer);
  }

  void touch(std::int32_t rank, StreamId stream, const Region& region, std::uint32_t line = 20) {
    add(rank, Access{stream, trace.catalog.text("op"), {region}, {}, stack(line)});
  }

  // Makes later work in `after` wait for what `before` holds.
  void order(std::int32_t rank, StreamId before, StreamId after) {
    add(rank, EventRecord{1, before});
    add(rank, StreamWait{after, 1});
  }

  // Every call completes, and every rank exits.
  void finish() {
    for (std::int32_t rank = 0; rank < std::ssize(trace.tapes); ++rank) {
      for (EventIndex index = trace.tapes[rank].events.size(); index-- > 0;) {
        if (trace.tapes[rank].events[index].as<Call>() != nullptr) add(rank, Complete{index});
      }
      add(rank, Exit{});
    }
  }

  Report check(const CheckOptions& options = {}) const { return check_trace(trace, options); }

  Trace trace;

 private:
  std::uint64_t now_us_ = 0;
};

}  // namespace ranktape::testing
