// What the recorder adds to an NCCL call, beside the bare call. NCCL and CUDA are null libraries.
// The recorder is linked ahead of them, which binds calls as LD_PRELOAD does.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/record/adapter_api.h"
#include "scratch_folder.hpp"
#include "traces/environment.hpp"

extern "C" decltype(ncclAllReduce) bare_all_reduce;

namespace ranktape {
namespace {

// Fixed, so that a run covers the growth of a tape and its changes of segment.
constexpr benchmark::IterationCount kCalls = 400'000;
constexpr int kRepetitions = 5;

struct Case {
  decltype(&ncclAllReduce) all_reduce = ncclAllReduce;
  ncclComm_t comm = nullptr;
  bool has_stacks = false;
};

void call(benchmark::State& state, const Case& each) {
  static std::vector<float> values(1 << 20);
  auto* stream = reinterpret_cast<cudaStream_t>(each.comm);  // any address that is its own
  if (!each.has_stacks) ranktape_span_begin(0, 0);  // in a span, the stack is the framework's
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(each.all_reduce(values.data(), values.data(), values.size(), ncclFloat,
                                             ncclSum, each.comm, stream));
  }
  if (!each.has_stacks) ranktape_span_end(false);
  if (!ranktape_is_active()) state.SkipWithError("nothing is being recorded");
}

auto* add(const char* name, const Case& each) {
  return benchmark::RegisterBenchmark(name, call, each)
      ->Iterations(kCalls)
      ->Repetitions(kRepetitions)
      ->DisplayAggregatesOnly();
}

ncclComm_t new_communicator() {
  ncclComm_t comm = nullptr;
  ncclCommInitRank(&comm, 1, {}, 0);
  return comm;
}

bool add_all() {
  std::thread([] {}).join();  // glibc's locks cost less in a process that never had a second thread
  // Without a CUDA runtime, the recorder cannot follow a communicator's calls to their end.
  ncclComm_t untracked = new_communicator();
  if (dlopen(NULL_CUDART, RTLD_NOW | RTLD_GLOBAL) == nullptr) return false;
  ncclComm_t tracked = new_communicator();
  add("nccl_call/bare", {.all_reduce = bare_all_reduce, .comm = untracked});
  add("nccl_call/recorded", {.comm = untracked});
  add("nccl_call/with_caller", {.comm = untracked, .has_stacks = true});
  add("nccl_call/with_completion", {.comm = tracked});
  add("nccl_call/with_completion_all_threads", {.comm = tracked})->MeasureProcessCPUTime();
  return true;
}

}  // namespace
}  // namespace ranktape

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  // The recorder writes this process's exit, and so needs its folder past the end of `main`.
  static const ranktape::ScratchFolder folder;
  setenv(ranktape::environment::kTrace, folder.path.c_str(), 1);
  if (!ranktape::add_all()) {
    std::fprintf(stderr, "interposer_benchmark: %s\n", dlerror());
    return 1;
  }
  benchmark::RunSpecifiedBenchmarks();
}
