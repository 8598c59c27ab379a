// Words the finding for a cycle of waiting ranks.
#pragma once

#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct CycleStep {
  CallView waiter;
  std::string place;
  std::int32_t awaited = 0;
  bool is_in_store = false;
};

Candidate& report_deadlock(const Evidence& evidence, std::vector<CycleStep> steps,
                           Diagnosis& diagnosis);

}  // namespace ranktape
