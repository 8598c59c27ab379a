// Which replicas held the same parameters, at each step that was sampled.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/evidence.hpp"

namespace ranktape {

struct DriftChart {
  static constexpr std::int32_t kNotSampled = -1;

  struct Moment {
    std::uint64_t steps = 0;  // taken before it
    bool is_final = false;
    std::size_t compared = 0;  // parameters
    std::size_t differing = 0;
    bool follows_gap = false;  // moments before it are left out
  };

  struct Replicas {
    Ranks ranks;
    bool is_culprit = false;
    // By moment. Equal numbers mean equal values, and 0 stands for the commonest.
    std::vector<std::int32_t> values;
  };

  struct Parameter {
    std::string name;
    std::vector<std::int32_t> values;  // by moment, how many different ones the ranks held
  };

  std::string group;
  std::size_t moments_in_all = 0;
  std::vector<Moment> moments;
  std::vector<Replicas> replicas;
  Ranks left_out;
  std::vector<Parameter> parameters;  // the first that differ
};

struct DriftCharts {
  std::vector<DriftChart> charts;  // a few, and those that differ before any that do not
  std::size_t agreeing = 0;        // sets of replicas, charted or not
  std::size_t differing = 0;
};

DriftCharts drift_charts_of(const Evidence& evidence, const Report& report);

}  // namespace ranktape
