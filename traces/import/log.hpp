// One file of text in which NCCL or PyTorch's watchdog has written, for any number of processes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "traces/catalog.hpp"
#include "traces/import/log_lines.hpp"
#include "traces/import/stream.hpp"

namespace ranktape::imports {

// A process's handle on a communicator.
struct Handle {
  CommLine line;                        // the latest but for its end
  std::optional<std::uint32_t> parent;  // among the process's handles
  bool has_ended = false;
};

struct LoggedCall {
  std::uint64_t op_count = 0;
  Ref<Operation> operation;  // none if its line was torn
  std::uint32_t handle = 0;
};

struct LoggedProcess {
  std::string host;
  std::uint32_t pid = 0;
  std::vector<Handle> handles;
  std::vector<LoggedCall> calls;
  std::uint64_t unplaced_calls = 0;  // on communicators that no line introduced
  // How many of the calls precede the first that may be lost without a trace.
  std::optional<std::size_t> sound_calls;
};

// What the watchdog says of one rank and one group.
struct Alarm {
  std::int32_t rank = 0;
  std::optional<std::uint64_t> number;  // of the call that timed out, if one did
  Ref<Operation> operation;
  Ref<Stack> stack;
  std::uint64_t timeout_us = 0;
  std::int32_t group_size = 0;  // 0 if not known
  std::int64_t group_id = -1;   // -1 if no line tells of the group
  std::string group_name;
  std::string description;
  std::int64_t enqueued = -1;
  std::int64_t completed = -1;
};

struct Log {
  std::string path;
  std::vector<LoggedProcess> processes;
  std::vector<Alarm> alarms;
  std::int32_t ranks_named = 0;  // one more than the highest rank that any line names
  std::uint64_t lines_unparsed = 0;
  std::string damage;     // what ended the reading early
  bool is_a_log = false;  // NCCL or the watchdog has written in it
};

Log read_log(Stream& stream, Catalog& catalog);

}  // namespace ranktape::imports
