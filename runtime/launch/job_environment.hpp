// The environment that loads ranktape into every process of a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace ranktape {

// In the scratch folder. A rank that cannot use virtual GPUs at all writes a line of advice there.
inline constexpr const char* kObstacleFile = "obstacle";

struct JobSettings {
  std::filesystem::path scratch;
  std::filesystem::path trace;      // empty: do not record
  std::filesystem::path ticket;     // see traces/warning.hpp
  std::uint64_t segment_bytes = 0;  // 0: the usual
  std::uint64_t launcher = 0;
  std::uint32_t gpus = 0;  // 0: the machine's own
  std::uint64_t seed = 0;
  std::filesystem::path coordinator;
  bool takes_fingerprints = true;
  std::string schedule;
  bool is_hostile = false;
  bool finds_races = true;
  std::string injection;  // empty: none
  std::filesystem::path injection_mark;
};

// This process's environment with the additions, as NAME=VALUE. Throws if a part is not installed.
std::vector<std::string> job_environment(const JobSettings& settings);

}  // namespace ranktape
