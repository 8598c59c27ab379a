// Checks a trace of any length in bounded memory. docs/long-jobs.md describes how.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <unordered_set>

#include "check/check.hpp"
#include "traces/tape_files.hpp"

namespace ranktape {

// In events, on all tapes together.
struct CheckBudget {
  std::uint64_t whole = 500'000;  // a trace up to this long is simply read
  std::uint64_t part = 1'000'000;
  std::uint64_t variants = 8'000'000;      // for steps that differ from earlier ones only in sizes
  std::uint64_t explanation = 4'000'000;   // for the report of an error
  std::uint64_t one_pass = 6'000'000;      // for very many ranks, in place of a few parts
  std::uint64_t most = ~std::uint64_t{0};  // where the tapes cannot be cut finely enough
};

struct TooLong : std::runtime_error {
  TooLong()
      : std::runtime_error("it cannot be cut into short parts; `ranktape check` reads it whole") {}
};

class LongCheck {
 public:
  explicit LongCheck(CheckBudget budget = {}) : budget_(budget) {}

  // Throws InputError or TooLong. For a trace that grows, it may be run again with like options,
  // and does not repeat the parts that were clean.
  Report run(TraceFiles files, const CheckOptions& options);

  // What the latest report was made from.
  const Trace& trace() const { return trace_; }
  std::uint64_t events() const { return events_; }  // in the files

 private:
  class Run;

  CheckBudget budget_;
  Trace trace_;
  std::uint64_t events_ = 0;
  std::unordered_set<std::uint64_t> cleared_;  // epochs, each with those just before it
};

}  // namespace ranktape
