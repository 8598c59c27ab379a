#include "replay/shrink/shrink.hpp"

#include "check/test_job.hpp"
#include "check/test_matchers.hpp"
#include "replay/shrink/test_planted_job.hpp"
#include "traces/reader.hpp"

namespace ranktape::testing {
namespace {

using ::testing::Contains;

Ranks original_culprits(const Shrunk& shrunk) {
  Ranks culprits;
  for (const std::int32_t rank : shrunk.after.findings.at(0).culprits) {
    culprits.push_back(shrunk.origins.at(rank));
  }
  return culprits;
}

void expect_small(const Shrunk& shrunk, const std::string& code) {
  SCOPED_TRACE(render_text(shrunk.before, {}) + render_text(shrunk.after, {}));
  ASSERT_EQ(shrunk.after.findings.size(), 1U);
  EXPECT_EQ(shrunk.after.findings[0].code, code);
  EXPECT_EQ(shrunk.after.findings[0].schedule.has_value(),
            shrunk.before.findings.at(0).schedule.has_value());
  EXPECT_EQ(original_culprits(shrunk), shrunk.before.findings.at(0).culprits);
  EXPECT_LE(shrunk.after.ranks, 3);
  EXPECT_LE(shrunk.after.calls, 10U);
  EXPECT_TRUE(shrunk.is_finished);
}

TEST(Shrink, EveryPlantedFaultComesDownToThreeRanksAndTenCalls) {
  for (const FaultKind& kind : kFaultKinds) {
    for (const auto& [culprit, step] : {std::pair{0, 1}, {9, 20}, {15, 39}}) {
      SCOPED_TRACE(std::string(kind.name) + " in step " + std::to_string(step));
      const Shrunk shrunk = shrink_trace(PlantedJob::build({16, 40, kind.fault, culprit, step}));
      expect_small(shrunk, kind.code);
      EXPECT_EQ(shrunk.after.findings.at(0).schedule.has_value(), kind.is_escaped);
    }
  }
}

TEST(Shrink, ASecondPassFindsNothingToCut) {
  const Shrunk once = shrink_trace(PlantedJob::build({8, 10, Fault::opposite_orders, 5, 7}));
  const Shrunk twice = shrink_trace(once.trace);
  EXPECT_EQ(twice.events_after, once.events_after);
  EXPECT_EQ(twice.after.ranks, once.after.ranks);
}

TEST(Shrink, AHealthyTraceHasNothingToKeep) {
  const Shrunk shrunk = shrink_trace(PlantedJob::build({4, 3}));
  EXPECT_EQ(shrunk.before.verdict, Verdict::clean);
  EXPECT_TRUE(shrunk.trace.tapes.empty());
}

TEST(Shrink, DumpsAreRefused) {
  Trace trace = PlantedJob::build({4, 3, Fault::count});
  trace.source.kind = "dumps";
  EXPECT_THROW(shrink_trace(trace), InputError);
}

class Training : public ::testing::TestWithParam<Backend> {
 protected:
  static constexpr std::uint32_t kOdd = 2;

  Training() {
    for (const std::int32_t rank : odd) job.join(rank, kOdd, odd);
  }

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      job.forward(job.all);
      job.finish(job.all, {.function = Function::broadcast, .line = 11, .peer = 2});
      job.finish(odd, {.line = 12, .group = kOdd});
    }
  }

  Ranks all_but(std::int32_t rank) const {
    Ranks others = job.all;
    std::erase(others, rank);
    return others;
  }

  TestJob job{8, GetParam()};
  const Ranks odd{1, 3, 5, 7};
};

TEST_P(Training, AMismatchInASubgroupKeepsThatGroupsRanks) {
  train(20);
  job.enter({1, 3, 7}, {.line = 40, .group = kOdd});
  job.enter({5}, {.shape = {5}, .line = 40, .group = kOdd});
  const Shrunk shrunk = shrink_trace(job.trace);
  expect_small(shrunk, "collective-mismatch");
  for (const std::int32_t rank : shrunk.origins) EXPECT_THAT(odd, Contains(rank));
}

TEST_P(Training, ABarrierStillDisagreesWithAnAllReduce) {
  train(20);
  job.enter(all_but(6), {.shape = {1}, .line = 40});
  job.enter({6}, {.function = Function::barrier, .line = 41});
  expect_small(shrink_trace(job.trace), "collective-mismatch");
}

TEST_P(Training, RootsStillDisagree) {
  train(5);
  job.enter(all_but(4), {.function = Function::broadcast, .line = 40, .peer = 7});
  job.enter({4}, {.function = Function::broadcast, .line = 40, .peer = 4});
  expect_small(shrink_trace(job.trace), "collective-mismatch");
}

TEST_P(Training, AMissingCall) {
  train(20);
  job.exit({6});
  job.enter(all_but(6), {.line = 40});
  expect_small(shrink_trace(job.trace), "unmatched-call");
}

TEST_P(Training, AnException) {
  train(20);
  job.raise(6, "out of memory");
  job.enter(all_but(6), {.line = 40});
  expect_small(shrink_trace(job.trace), "rank-exception");
}

TEST_P(Training, AnotherOrderOfParameters) {
  job.wrap(all_but(6), {{"a"}, {"b"}});
  job.wrap({6}, {{"b"}, {"a"}});
  train(20);
  job.exit(job.all);
  const Shrunk shrunk = shrink_trace(job.trace);
  expect_small(shrunk, "parameter-order-mismatch");
  EXPECT_EQ(shrunk.after.calls, 0U);
}

INSTANTIATE_TEST_SUITE_P(Backends, Training, ::testing::Values(Backend::nccl, Backend::gloo));

}  // namespace
}  // namespace ranktape::testing
