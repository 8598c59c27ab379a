// What must stay of a finding for a smaller trace to show the same one.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "check/report.hpp"

namespace ranktape::shrink {

struct Gist {
  // `origins` gives the original number of each rank of the finding's trace.
  Gist(const Finding& finding, const Ranks& origins);

  // The code, severity, evidence and source lines are the same. So are the culprits among the
  // ranks that are left, and if there were any, one is left.
  bool is_kept_by(const Gist& smaller, const Ranks& origins) const;

  std::string code;
  Severity severity = Severity::error;
  bool is_possible = false;
  std::set<std::pair<std::string, std::uint32_t>> lines;
  Ranks culprits;
  std::string advice;  // without its numbers; it tells apart the causes of one code
};

}  // namespace ranktape::shrink
