// What the commands have in common.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "check/report.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace ranktape::cli {

inline constexpr int kBadUsage = 2;

// Declares a command's options, and returns what runs it and gives its exit status.
using Action = std::function<int()>;
Action add_record(CLI::App& command);
Action add_sim(CLI::App& command);
Action add_check(CLI::App& command);
Action add_show(CLI::App& command);
Action add_watch(CLI::App& command);
Action add_diff(CLI::App& command);
Action add_replay(CLI::App& command);
Action add_shrink(CLI::App& command);
Action add_report(CLI::App& command);
Action add_export(CLI::App& command);
Action add_generate(CLI::App& command);
Action add_explain(CLI::App& command);
Action add_doctor(CLI::App& command);

// The path as suggested commands need it. `replay` takes one path, so several get no suggestions.
std::string trace_word(const std::vector<std::filesystem::path>& paths);
// "dumps/rank_0 and 7 more"
std::string name_paths(const std::vector<std::filesystem::path>& paths);

// Prints the report on standard output, and returns its exit status.
int print_report(const Report& report, const std::vector<std::filesystem::path>& paths,
                 bool as_json);

}  // namespace ranktape::cli
