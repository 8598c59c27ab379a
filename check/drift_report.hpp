// Words the finding for replicas that differ.
#pragma once

#include <vector>

#include "check/blame.hpp"
#include "check/drift_causes.hpp"

namespace ranktape {

struct DriftedRank {
  std::int32_t rank = 0;
  Interval interval;
};

struct Drift {
  const Group* group = nullptr;
  Onset onset;
  std::vector<Ref<Text>> parameters;  // those that differ
  std::size_t compared = 0;           // out of this many
  // The first is the largest, and the second differs from it in the onset's parameter.
  std::vector<Faction<DriftedRank>> factions;
  DriftCause cause;
};

void report_drift(const Evidence& evidence, const Drift& drift, Diagnosis& diagnosis);

}  // namespace ranktape
