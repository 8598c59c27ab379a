// Reads tapes, whole or not: killed jobs are the ordinary input.
#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

// One line that names the path and the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The file itself, or those in or below the folder, in order. Throws InputError.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& path);

// Reads the segment files among `paths`, and those in or below any folder among them. Damage
// shortens a tape and is stated in its `loss`. Throws InputError if a path yields no tape at all.
Trace read_trace(const std::vector<std::filesystem::path>& paths);

// The same for a list of files, of which any may be unreadable.
Trace read_tapes(const std::vector<std::filesystem::path>& files);

// A trace whose job is running. Each reading decodes only what is new.
class GrowingTrace {
 public:
  GrowingTrace();
  ~GrowingTrace();
  GrowingTrace(const GrowingTrace&) = delete;
  GrowingTrace& operator=(const GrowingTrace&) = delete;

  // As read_tapes. The result is valid until the next reading.
  const Trace& read(const std::vector<std::filesystem::path>& files);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ranktape
