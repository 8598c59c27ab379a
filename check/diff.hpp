// Where two runs of one job first part, for `ranktape diff`.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/report.hpp"
#include "traces/trace.hpp"

namespace ranktape {

inline constexpr std::array kRunNames{"A", "B"};

struct RunParting {
  // Ranks that parted alike.
  struct Case {
    Ranks ranks;
    std::array<std::string, 2> did;  // by run; empty where only values differ
    std::vector<Site> sites;         // each label begins with its run's name
  };

  std::string kind;  // "values", "calls", "ending" or "size"
  std::string message;
  std::string context;
  Ranks ranks;
  std::optional<std::uint32_t> step;
  std::optional<std::uint32_t> collective;
  std::vector<std::string> tensors;  // whose values differ
  std::vector<Case> cases;
  std::vector<std::string> notes;
  std::vector<std::string> help;
};

struct Diff {
  enum class Verdict : std::uint8_t { same, parted, inconclusive };

  // Up to the first parting, or to the end.
  struct Agreement {
    std::uint64_t calls = 0;    // of all ranks
    std::uint64_t steps = 0;    // of the rank that made most
    std::uint64_t samples = 0;  // of all ranks
  };

  std::array<std::int64_t, 2> ranks{};
  std::int64_t ranks_compared = 0;
  Agreement agreed;
  std::vector<RunParting> partings;  // the first, and that of the calls if values parted before
  std::vector<std::string> unknowns;
  std::vector<std::string> notices;

  Verdict verdict() const;
  int exit_status() const;  // 0 same, 1 parted, 3 inconclusive
};

Diff diff_traces(const Trace& first, const Trace& second);

std::string render_text(const Diff& diff, const std::array<std::string, 2>& paths, bool has_colour);
std::string render_json(const Diff& diff);

}  // namespace ranktape
