// The lines that NCCL and PyTorch's watchdog print.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "traces/definitions.hpp"

namespace ranktape::imports {

inline constexpr std::string_view kNcclMark = "NCCL INFO";

// "node1:4711:4712 [0] ", at the end of what precedes the mark.
struct Author {
  std::string_view before;  // what precedes the host
  std::string_view host;    // may begin with the end of a torn line
  std::uint32_t pid = 0;
};
std::optional<Author> parse_author(std::string_view text);

// The following take what comes after the mark and its space.

struct CallLine {
  std::string_view name;  // empty in NCCL 2.3.5
  std::uint64_t op_count = 0;
  std::uint64_t comm = 0;
  Signature signature;
};
std::optional<CallLine> parse_call(std::string_view message);
// Whether it is a call's line, or the first part of one.
bool begins_call(std::string_view message);
// Whether text with no author is the last part of one.
bool ends_call(std::string_view text);
// The communicator in any part of one; 0 if that is not all there.
std::uint64_t communicator_in(std::string_view text);

struct CommLine {
  enum class Stage : std::uint8_t { starting, ready, ended };

  Stage stage = Stage::starting;
  std::uint64_t comm = 0;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  std::int32_t device = 0;
  std::uint64_t id = 0;      // 0 before NCCL 2.16, and for some splits
  std::uint64_t parent = 0;  // of a split
  std::int64_t split_count = -1;
  std::int64_t color = 0;
};
std::optional<CommLine> parse_comm(std::string_view message);
bool begins_comm(std::string_view message);

// The following take a whole line.

// From "[rank3]", which PyTorch puts before its own lines.
std::optional<std::int32_t> global_rank_in(std::string_view line);

struct TimeoutLine {
  std::optional<std::int32_t> rank;  // within some group; mostly the default one
  std::uint64_t number = 0;
  std::string_view operation;  // "ALLREDUCE"
  std::uint64_t elements_in = kUnknownCount;
  std::uint64_t elements_out = kUnknownCount;
  std::uint64_t timeout_ms = 0;
};
inline constexpr std::string_view kTimeoutMark = "Watchdog caught collective operation timeout";
std::optional<TimeoutLine> parse_timeout(std::string_view line);

// How far a rank has come in a group.
struct StatusLine {
  std::int64_t group_id = 0;    // local to the rank
  std::string_view group_name;  // empty in 2024
  std::string_view description;
  std::int32_t rank = 0;  // within the group
  std::int64_t enqueued = 0;
  std::int64_t completed = 0;
  std::optional<std::uint64_t> failed;  // none if the rank only heard of another's timeout
};
// PyTorch 2.16 says only how long a call took. The line's `number` is 0.
std::optional<TimeoutLine> parse_bare_timeout(std::string_view line);
std::optional<StatusLine> parse_status(std::string_view line);

// "#0 all_reduce from /x/distributed_c10d.py:2806"
std::optional<Frame> parse_frame(std::string_view line);

}  // namespace ranktape::imports
