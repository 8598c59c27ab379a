// Follows a trace from outside its job, for `ranktape watch`. It only reads.
#pragma once

#include <filesystem>
#include <optional>

#include "check/report.hpp"

namespace ranktape {

struct WatchOptions {
  std::filesystem::path folder;
  std::optional<double> hang_after_seconds;
  bool is_once = false;
};

// Shows the job's status until a fault is certain, the job has ended or a signal comes, and
// returns the report of that moment. Throws InputError if the folder can never hold a trace.
Report watch(const WatchOptions& options);

}  // namespace ranktape
