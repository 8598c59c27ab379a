// Tells a race in the user's terms: both accesses, and the wait that is missing.
#pragma once

#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "sim/races.hpp"

namespace ranktape {

inline constexpr const char* kRaceCode = "buffer-race";

struct AccessView {
  std::string name;  // "all_reduce", "div"
  Ref<Stack> stack;
  std::string place;  // "train.py:61"; empty if not known
  std::int32_t rank = 0;
  bool is_call = false;
  bool is_from_framework = false;
};

// Of a Call, a Copy or an Access.
AccessView view_access(const Evidence& evidence, Origin origin);

// The installed library that made both accesses of its own accord, or nothing.
std::string library_of(const Evidence& evidence, const Race& race);

// `races` are between the same two lines, one on each of their ranks.
void report_race(const Evidence& evidence, const std::vector<Race>& races, const Schedule& witness,
                 Diagnosis& diagnosis);

}  // namespace ranktape
