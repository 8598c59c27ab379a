// `--junit FILE`, for the commands that give a verdict.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "views/junit.hpp"

namespace ranktape::cli {

class JunitOption {
 public:
  using Paths = std::vector<std::filesystem::path>;

  explicit JunitOption(CLI::App& command);

  // If the action throws, the file says why, so that CI does not read an earlier run's pass.
  int run(const Paths& paths, const Action& action) const;
  void write(const Report& report, const Paths& paths) const;
  // Makes results.xml results.3.xml, so that one task's pass does not replace another's failure.
  void number_file(std::uint32_t task) const;

 private:
  JunitCase case_of(const Paths& paths) const;

  std::string command_;
  std::shared_ptr<std::optional<std::string>> file_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ranktape::cli
