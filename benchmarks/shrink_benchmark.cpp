// How long a fault in 64 ranks of 10,000 calls takes to shrink, beside one check of that trace.
#include <benchmark/benchmark.h>

#include <string>

#include "check/check.hpp"
#include "replay/shrink/shrink.hpp"
#include "replay/shrink/test_planted_job.hpp"

namespace ranktape::testing {
namespace {

constexpr std::int32_t kRanks = 64;
constexpr std::int64_t kSteps = 10'000 / PlantedJob::kCallsInStep;

void shrink(benchmark::State& state, const PlantedJob::Plan& plan, const FaultKind& kind) {
  Trace trace = PlantedJob::build(plan);
  Shrunk shrunk;
  for ([[maybe_unused]] auto _ : state) shrunk = shrink_trace(std::exchange(trace, {}));
  if (shrunk.after.findings.empty() || shrunk.after.findings.front().code != kind.code) {
    state.SkipWithError("the finding is not the planted one");
  }
  state.counters["ranks"] = static_cast<double>(shrunk.after.ranks);
  state.counters["calls"] = static_cast<double>(shrunk.after.calls);
}

void check(benchmark::State& state, const PlantedJob::Plan& plan) {
  const Trace trace = PlantedJob::build(plan);
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(check_trace(trace));
}

void register_all() {
  const auto once = [](auto* added) { added->Iterations(1)->Unit(benchmark::kSecond); };
  for (const FaultKind& kind : kFaultKinds) {
    for (const auto& [culprit, step] : {std::pair<std::int32_t, std::int64_t>{0, 1},
                                        {37, kSteps / 2},
                                        {kRanks - 1, kSteps - 1}}) {
      const PlantedJob::Plan plan{kRanks, kSteps, kind.fault, culprit, step};
      const std::string name = std::string(kind.name) + "/step:" + std::to_string(step);
      once(benchmark::RegisterBenchmark(("shrink/" + name).c_str(), shrink, plan, kind));
      if (step != kSteps / 2) continue;
      once(benchmark::RegisterBenchmark(("check/" + name).c_str(), check, plan));
    }
  }
}

}  // namespace
}  // namespace ranktape::testing

int main(int count, char** arguments) {
  benchmark::Initialize(&count, arguments);
  ranktape::testing::register_all();
  benchmark::RunSpecifiedBenchmarks();
}
