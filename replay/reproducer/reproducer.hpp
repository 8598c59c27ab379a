// Writes a trace as a C++ program that needs only CUDA and NCCL.
#pragma once

#include <string>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape {

struct Reproducer {
  std::string source;
  std::vector<std::string> notes;  // where the program differs from the job; also in the source
};

// Of the job that has the trace's first finding, or else of its first job. Throws InputError if
// that job lacks a rank's tape or has no use for NCCL.
Reproducer write_reproducer(const Trace& trace);

}  // namespace ranktape
