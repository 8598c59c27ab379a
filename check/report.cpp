#include "check/report.hpp"

#include <algorithm>

namespace ranktape {

void Report::conclude() {
  const auto is_error = [](const Finding& finding) { return finding.severity == Severity::error; };
  std::stable_partition(findings.begin(), findings.end(), is_error);
  if (!findings.empty() && is_error(findings.front())) {
    verdict = Verdict::faulty;
  } else {
    verdict = unknowns.empty() ? Verdict::clean : Verdict::inconclusive;
  }
}

int exit_status_of(Verdict verdict) {
  if (verdict == Verdict::inconclusive) return 3;
  return verdict == Verdict::faulty ? 1 : 0;
}

}  // namespace ranktape
