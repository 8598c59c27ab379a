// Counts grades, and prints them as the tables of docs/detection.md.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "properties/jobs/grading.hpp"

namespace ranktape::jobs {

class Tally {
 public:
  void add(const Scenario& scenario, const std::vector<Truth>& truths, const Grade& result);

  std::uint64_t wrong() const { return wrong_; }
  std::string render() const;

 private:
  struct Row {
    std::uint64_t scenarios = 0;
    std::array<std::uint64_t, kMarks> marks{};
    std::uint64_t outvoted = 0;
    std::uint64_t innocent = 0;
    std::uint64_t false_alarms = 0;
    std::uint64_t echoes = 0;

    void add(const Grade& result);
    std::string render(std::string_view name) const;
  };

  std::map<FaultKind, Row> by_kind_;                      // with one fault and whole tapes
  std::map<std::pair<bool, std::size_t>, Row> by_class_;  // by damage, then by faults
  std::uint64_t wrong_ = 0;
  int ranks_most_ = 0;
};

}  // namespace ranktape::jobs
