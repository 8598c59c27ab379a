// The trace of a job that has not run: say what each rank would issue, then check it or play it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

// Where a Sketch's method was called, for findings to cite.
struct Here {
  // Clang before 15 cannot read libstdc++'s std::source_location.
  explicit Here(const char* caller = __builtin_FILE(), std::uint32_t at = __builtin_LINE())
      : file(caller), line(at) {}

  const char* file;
  std::uint32_t line;
};

// Each rank is a process with one GPU. Only the order of one rank's events matters.
// A rank or a communicator that does not fit throws std::invalid_argument.
class Sketch {
 public:
  using Communicator = std::size_t;

  struct Placement {
    StreamId stream = 1;  // from 1, and made on first use
    // Any numbers that stand for device addresses. With 0, no race is looked for.
    std::uint64_t input = 0;
    std::uint64_t output = 0;
  };

  explicit Sketch(std::int32_t ranks);

  // The members join now. Peers and roots are places in this list.
  Communicator connect(const std::vector<std::int32_t>& members, Here here = Here());

  void call(std::int32_t rank, Communicator communicator, const Signature& signature,
            Here here = Here());
  void call(std::int32_t rank, Communicator communicator, const Signature& signature,
            const Placement& placement, Here here = Here());

  // Anything else, such as GroupStart{}, EventRecord{1, stream} or Synchronize{}.
  void add(std::int32_t rank, EventBody event);

  // Every rank waits for its GPU, and exits.
  Trace finish() &&;

 private:
  struct Rank {
    std::map<Communicator, CommId> handles;
    StreamId streams = 0;
  };

  Rank& state_of(std::int32_t rank);
  void make_streams_up_to(std::int32_t rank, StreamId stream);
  void append(std::int32_t rank, EventBody event);
  Ref<Stack> stack_of(Here here);

  Trace trace_;
  std::vector<Rank> ranks_;
  Communicator communicators_ = 0;
  std::uint64_t now_us_ = 0;
};

}  // namespace ranktape
