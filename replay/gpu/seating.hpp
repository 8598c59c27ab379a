// Which GPUs there are, and which of them each recorded rank gets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "replay/gpu/script.hpp"

namespace ranktape::gpu {

// What one of a launcher's tasks can use.
struct Census {
  std::string host;
  std::vector<std::string> gpus;  // their bus ids, by ordinal
  std::int32_t nccl_version = 0;
  bool is_virtual = false;
  std::string error;  // why it has no GPU
  RANKTAPE_FIELDS(host, gpus, nccl_version, is_virtual, error)
};

// It leaves CUDA to a child, so that this process can go on forking (I11).
Census take_census();

// From a script's devices to its task's.
using GpuMap = std::map<std::int32_t, int>;

// Whether two devices have become one GPU.
bool is_folded(const GpuMap& gpus);

struct Seating {
  std::vector<std::size_t> tasks;  // by process: the task that starts it
  std::vector<GpuMap> processes;
  std::uint32_t ranks = 0;
  std::uint32_t gpus = 0;     // in use
  std::uint32_t sharers = 1;  // O2: the most ranks that any of them has
  bool folds = false;         // O3: a process has two devices on one
  bool doubles_up = false;    // O3: it has two ranks on one, for that reason or as recorded
  bool spans_hosts = false;
  bool is_virtual = false;
};

// Deals the processes out to the tasks. Throws GpuReplayUnavailable.
Seating seat(const Scripts& scripts, const std::vector<Census>& tasks);

// Sets the environment of a process that has yet to load CUDA and NCCL.
void configure_libraries(const Seating& seating, std::size_t process);

}  // namespace ranktape::gpu
