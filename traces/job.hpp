// Sorts a trace's tapes into jobs. One command may run several: restarts, or several launches.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

struct Worker {
  const Tape* tape = nullptr;
  const Tape* launcher = nullptr;  // null if its launcher's tape is not in the trace
  std::int32_t rank = 0;           // global; the lowest, if the process drives several
  // For a program with no framework to ask: each device's rank in its largest communicator.
  std::map<std::int32_t, std::int32_t> ranks_by_device;

  // The handles on those communicators. Several can share a device (O3).
  std::map<CommId, std::int32_t> ranks_by_comm;

  std::int32_t rank_on(std::int32_t device) const;
  std::int32_t rank_in(CommId comm, std::int32_t device) const;
};

struct Job {
  std::vector<Worker> workers;  // by rank
  std::int32_t world_size = 0;

  std::vector<std::int32_t> recorded_ranks() const;
};

// In the order in which they started. Tapes of bystanders, such as data loaders, are left out.
std::vector<Job> split_into_jobs(const Trace& trace);

}  // namespace ranktape
