// Where the running command's other parts are.
#pragma once

#include <filesystem>

namespace ranktape {

struct Installation {
  std::filesystem::path command;
  std::filesystem::path libraries;  // those that are preloaded into a job
  std::filesystem::path package;    // Python's
};

Installation find_installation();

}  // namespace ranktape
