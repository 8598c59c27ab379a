// A trace in memory: the tapes of one folder, and the definitions that they share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "traces/catalog.hpp"
#include "traces/events.hpp"

namespace ranktape {

enum class Role : std::uint8_t { worker, launcher };

// Who wrote a tape. It opens every segment.
struct Process {
  Role role = Role::worker;
  std::string recorder_version;
  std::uint64_t launcher = 0;  // the tape of the launcher that started it; 0 if none did
  std::string job;             // the launcher's name for the run, such as TORCHELASTIC_RUN_ID
  std::uint32_t restart = 0;
  std::string host;
  std::uint32_t pid = 0;
  std::uint64_t start_us = 0;
  std::int32_t rank = -1;  // as the environment gave it; an Identity event overrides it
  std::int32_t world_size = -1;
  std::string directory;           // the working directory, to shorten paths in reports
  std::uint32_t virtual_gpus = 0;  // 0 outside `ranktape sim`
  std::uint64_t seed = 0;
  std::vector<Setting> environment;  // an allow-list of settings that change what NCCL does
  std::string schedule;              // whose rules the virtual GPUs followed; empty if not known
  RANKTAPE_RECORD(1, role, recorder_version, launcher, job, restart, host, pid, start_us, rank,
                  world_size, directory, virtual_gpus, seed, environment, schedule)
};

// What a tape that was made from a dump or a log knows beside its events. Such a tape has spans,
// their calls and completions, and a Return for a call that timed out. It knows no order between
// groups, no host waits and no buffers.
struct Imported {
  // By span: a collective's number in its group, from 1, or 0 for a message. Tapes begin where the
  // rings do, and a span with a nameless operation stands for a call of which nothing is known.
  std::vector<std::uint64_t> numbers;
  std::uint64_t written_us = 0;   // the evidence is no later than this; 0 if not known
  std::uint64_t timeout_us = 0;   // of its oldest unfinished call; 0 if not known
  bool shows_completions = true;  // false for a log of calls
  bool has_timed_out = false;     // in some call, which may not be on the tape
  bool may_hide_calls = false;    // it may have made calls that are not on the tape
};

struct Tape {
  std::uint64_t id = 0;
  Process process;
  std::vector<Event> events;  // from the first, up to any loss
  std::string loss;           // why the tape stops short; empty if it does not
  std::optional<Imported> imported;
};

// What a trace was read from.
struct Source {
  std::string kind = "tapes";         // or "dumps", or "logs"
  std::uint64_t calls = 0;            // in dumps or logs, of which the tapes may hold only the last
  std::uint64_t lines_unparsed = 0;   // of logs
  std::vector<std::string> unknowns;  // what keeps it from showing that a job is clean
  std::vector<std::string> notices;
};

struct Trace {
  Catalog catalog;
  std::vector<Tape> tapes;              // in the order in which they were started
  std::vector<std::string> unreadable;  // files that should be tapes, each with its cause
  Source source;
};

}  // namespace ranktape
