// Holds a report against the truth.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/report.hpp"
#include "properties/jobs/faults.hpp"

namespace ranktape::jobs {

// What became of one fault.
enum class Mark : std::uint8_t {
  blamed,        // found in its place, with culprits
  tie,           // found in its place; nobody was blamed, and nobody had to be
  unblamed,      // found in its place, and nobody was blamed though the ranks were not even
  masked,        // another fault ended the job first, hid this one, or made the ranks agree again
  inconclusive,  // it did not show, for a reason that we know, and the report said so
  misplaced,     // the right code, but neither its line nor an interval that holds it
  missed,
};
inline constexpr int kMarks = static_cast<int>(Mark::missed) + 1;

struct Grade {
  std::vector<Mark> marks;   // one for each truth
  Ranks innocents;           // that were blamed
  bool is_outvoted = false;  // by two ranks with the same fault, which no evidence can show
  // Codes that describe no planted fault, and "inconclusive" for a correct job with whole tapes.
  std::vector<std::string> false_alarms;
  bool has_echo = false;  // more findings than faults

  // The first thing that is wrong, or nothing. To leave a rank unblamed is not wrong.
  std::string complaint() const;
};

Grade grade(const Report& report, const std::vector<Truth>& truths, bool is_damaged);

}  // namespace ranktape::jobs
