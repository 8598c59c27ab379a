// Assertions about reports.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "check/render.hpp"

namespace ranktape::testing {

// One fault, one finding.
inline Finding expect_error(const Report& report, const std::string& code, const Ranks& culprits) {
  SCOPED_TRACE(render_text(report, {}));
  EXPECT_EQ(report.verdict, Verdict::faulty);
  EXPECT_EQ(report.findings.size(), 1U);
  Finding finding = report.findings.empty() ? Finding{} : report.findings.front();
  EXPECT_EQ(finding.code, code);
  EXPECT_EQ(finding.culprits, culprits);
  return finding;
}

inline void expect_no_finding(const Report& report, Verdict verdict) {
  SCOPED_TRACE(render_text(report, {}));
  EXPECT_EQ(report.verdict, verdict);
  EXPECT_TRUE(report.findings.empty());
}

inline auto has_line(const std::string& text) {
  return ::testing::Contains(::testing::HasSubstr(text));
}

}  // namespace ranktape::testing
