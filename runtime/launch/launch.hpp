// Runs a job under the recorder, on the machine's GPUs or on virtual ones.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "sim/schedule.hpp"
#include "traces/injection.hpp"

namespace ranktape {

struct LaunchOptions {
  std::vector<std::string> command;
  std::filesystem::path output;  // empty: a new folder under ./ranktape-traces
  std::uint32_t virtual_gpus = 0;
  std::uint64_t seed = 0;
  std::optional<Schedule> schedule;  // gives the seed and the rules, in place of `seed`
  std::optional<Injection> injection;
  bool is_hostile = false;
  bool finds_races = true;
  std::optional<double> hang_after_seconds;
  bool stops_on_error = false;             // always so on virtual GPUs
  std::optional<std::uint64_t> max_bytes;  // of the tapes that this launcher looks after
  bool checks = true;
  bool takes_fingerprints = true;
};

// Returns the exit status of `ranktape record` or `ranktape sim`. It reports on standard error,
// since standard output is the job's. Throws if the job cannot be prepared.
int launch(const LaunchOptions& options);

}  // namespace ranktape
