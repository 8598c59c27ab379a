// From a survey to what will work, and the fix for what will not.
#pragma once

#include <string>
#include <vector>

#include "runtime/doctor/survey.hpp"

namespace ranktape::doctor {

struct Obstacle {
  std::string cause;
  std::string fix;
};

struct Prospect {
  std::string use;
  std::optional<Obstacle> obstacle;
};

std::vector<Prospect> judge(const Survey& survey);

std::string render(const Survey& survey, bool has_colour);

}  // namespace ranktape::doctor
