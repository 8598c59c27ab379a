// What the properties of generated jobs share.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "check/check.hpp"
#include "check/render.hpp"
#include "properties/jobs/generators.hpp"
#include "properties/jobs/grading.hpp"
#include "properties/jobs/recording.hpp"

namespace ranktape::jobs {

// RapidCheck reads its settings at first use. Those in the environment win.
inline const int kDefaultSettings = setenv("RC_PARAMS", "seed=1 max_success=150", 0);

inline rc::Gen<std::uint64_t> seeds() {
  return rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()));
}

// Of at most so many ranks, with up to two faults.
inline Scenario any_scenario(int ranks_max = 64, int damage = 0) {
  const int faults = *rc::gen::element(0, 1, 1, 1, 2);
  return *scenarios({.ranks_max = ranks_max, .faults = faults, .damage = damage});
}

inline Grade assert_is_right(const Report& report, const std::vector<Truth>& truths,
                             bool is_damaged = false) {
  Grade result = grade(report, truths, is_damaged);
  if (!result.complaint().empty()) RC_FAIL(result.complaint() + "\n" + render_text(report, {}));
  return result;
}

}  // namespace ranktape::jobs
