// A trace in memory: the tapes of one folder, and the definitions that they share.
#pragma once

#include <cstdint>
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

struct Tape {
  std::uint64_t id = 0;
  Process process;
  std::vector<Event> events;  // from the first, up to any loss
  std::string loss;           // why the tape stops short; empty if it does not
};

struct Trace {
  Catalog catalog;
  std::vector<Tape> tapes;              // in the order in which they were started
  std::vector<std::string> unreadable;  // files that should be tapes, each with its cause
};

}  // namespace ranktape
