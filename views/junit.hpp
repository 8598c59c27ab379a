// A report as the one test case of a JUnit XML file.
#pragma once

#include <string>
#include <string_view>

#include "check/report.hpp"

namespace ranktape {

// How each such file begins.
inline constexpr std::string_view kJunitOpening =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"ranktape\"";

// Named by what was run and never by what was found, so that CI can follow it from run to run.
struct JunitCase {
  std::string command;  // "check"
  std::string paths;
  double seconds = 0;
};

// Faulty is a failure, and inconclusive an error. `text` is the report as it is printed.
std::string render_junit(const JunitCase& test, const Report& report, std::string_view text);

// For a command that came to no report.
std::string render_junit_error(const JunitCase& test, std::string_view cause);

}  // namespace ranktape
