#include "views/junit.hpp"

#include <fmt/format.h>

#include "views/escapes.hpp"

namespace ranktape {
namespace {

struct Outcome {
  std::string_view element;  // "failure", "error", or "system-out" for a pass
  std::string_view type;
  std::string_view message;
  const Site* site = nullptr;
};

std::string render(const JunitCase& test, const Outcome& outcome, std::string_view text) {
  const std::string counts =
      fmt::format(R"(tests="1" failures="{:d}" errors="{:d}" time="{:.3f}")",
                  outcome.element == "failure", outcome.element == "error", test.seconds);
  const std::string place = outcome.site == nullptr
                                ? ""
                                : fmt::format(R"( file="{}" line="{}")",
                                              markup_text(outcome.site->file), outcome.site->line);
  const std::string cause =
      outcome.type.empty() ? ""
                           : fmt::format(R"( type="{}" message="{}")", markup_text(outcome.type),
                                         markup_text(outcome.message));
  return fmt::format(R"({0} {1}>
  <testsuite name="ranktape {2}" {1} skipped="0">
    <testcase classname="ranktape.{2}" name="{3}" time="{4:.3f}"{5}>
      <{6}{7}>{8}</{6}>
    </testcase>
  </testsuite>
</testsuites>
)",
                     kJunitOpening, counts, markup_text(test.command), markup_text(test.paths),
                     test.seconds, place, outcome.element, cause, markup_text(text));
}

}  // namespace

std::string render_junit(const JunitCase& test, const Report& report, std::string_view text) {
  if (report.verdict == Verdict::clean) return render(test, {"system-out"}, text);
  if (report.verdict == Verdict::inconclusive) {
    const std::string why = report.unknowns.empty() ? "" : ": " + report.unknowns.front();
    return render(test, {"error", "inconclusive", "inconclusive" + why}, text);
  }
  const Finding& first = report.findings.front();
  return render(
      test, {"failure", first.code, first.message, first.sites.empty() ? nullptr : &first.sites[0]},
      text);
}

std::string render_junit_error(const JunitCase& test, std::string_view cause) {
  return render(test, {"error", "bad-input", cause}, cause);
}

}  // namespace ranktape
