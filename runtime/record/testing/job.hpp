// Runs a test program under the recorder, and puts its tapes into words.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "traces/trace.hpp"

namespace ranktape::job {

using Lines = std::vector<std::string>;

struct Output {
  int status = 0;  // as a shell gives it
  std::string text;
  std::string errors;

  std::vector<int> printed() const;  // the numbers that the scenario passed to `print`
};

struct Recording : Output {
  Trace trace;

  // One line for each event but Library, Complete and Exit.
  Lines lines(std::size_t tape = 0) const;
  // The counts of the calls that have a Complete, in rising order.
  std::vector<std::uint64_t> completed() const;
  Lines libraries() const;
  const Frame& caller(Ref<Stack> stack) const;

  template <class T>
  std::vector<T> all(std::size_t tape = 0) const {
    std::vector<T> found;
    for (const Event& event : trace.tapes.at(tape).events) {
      if (const T* body = event.as<T>()) found.push_back(*body);
    }
    return found;
  }
};

// `command` runs in the folder of the test programs. `settings` are words for `env`.
Output run_plain(const std::string& command, const std::string& settings = "");
Recording record(const std::string& command, const std::string& settings = "");

// Also expects the status and the output of a run without the recorder.
Recording record_unchanged(const std::string& command, const std::string& settings = "");

}  // namespace ranktape::job
