// How fast a real GPU fingerprints, fills and verifies its memory, beside cudaMemcpy within it.
// Rates are of the bytes that are read or written, so a copy counts each byte twice.
#include <benchmark/benchmark.h>

#include <array>
#include <cstdio>
#include <exception>
#include <functional>
#include <string>

#include "kernels/fingerprint_grid.hpp"
#include "kernels/fingerprint_module.hpp"
#include "replay/gpu/kernel_module.hpp"

namespace ranktape {
namespace {

using namespace kernels;

constexpr std::uint64_t kBytes = std::uint64_t{512} << 20U;  // several times any GPU's cache

class Device {
 public:
  explicit Device(const gpu::Libraries& api) : api_(api), replay_(api) {
    CUmodule module = nullptr;
    api.check(api.cuModuleLoadData(&module, fingerprint_ptx()));
    api.check(api.cuModuleGetFunction(&sum_, module, kSumKernel));
  }

  void add_all() const {
    add("cudaMemcpy", 2 * kBytes,
        [this] { api_.check(api_.cudaMemcpy(other_, data_, kBytes, cudaMemcpyDeviceToDevice)); });
    add("fingerprint", kBytes, [this] { fingerprint(); });
    add_payload("moved_float32", moved_values(Element::float32, 1));
    add_payload("summed_float32", reduced_values(Element::float32, Operator::sum, 1, 1));
    add_payload("summed_bfloat16", reduced_values(Element::bfloat16, Operator::sum, 1, 1));
  }

 private:
  using Work = std::function<void()>;

  void* allocate(std::size_t bytes) const {
    void* memory = nullptr;
    api_.check(api_.cudaMalloc(&memory, bytes));
    return memory;
  }

  void fingerprint() const {
    RegionBatch batch{};
    batch.add(data_, kBytes);
    void* sums = results_;
    std::array<void*, 2> parameters{&batch, &sums};
    api_.check(api_.cuLaunchKernel(sum_, blocks_for(batch), 1, 1, kThreadsPerBlock, 1, 1, 0,
                                   nullptr, parameters.data(), nullptr));
  }

  // With one rank, its input is the right output.
  void add_payload(const std::string& name, const Values& values) const {
    const std::uint64_t count = kBytes / values.element_bytes;
    const Fill input{.values = values, .count = count, .data = data_};
    const Verify output{.values = values,
                        .block = count,
                        .count = count,
                        .data = data_,
                        .tally = static_cast<Tally*>(results_)};
    const Work fill = [this, input] { replay_.launch(input, nullptr); };
    const Work verify = [this, output] { replay_.launch(output, nullptr); };
    add("fill_" + name, kBytes, fill);
    add("verify_" + name, kBytes, verify, fill);
  }

  void add(const std::string& name, std::uint64_t bytes, const Work& work,
           const Work& prepare = {}) const {
    const auto measure = [=, this](benchmark::State& state) {
      constexpr int kLaunches = 8;  // share one wait
      if (prepare) prepare();
      api_.check(api_.cudaDeviceSynchronize());
      while (state.KeepRunningBatch(kLaunches)) {
        for (int launch = 0; launch < kLaunches; ++launch) work();
        api_.check(api_.cudaDeviceSynchronize());
      }
      state.SetBytesProcessed(state.iterations() * bytes);
    };
    benchmark::RegisterBenchmark(("device/" + name).c_str(), measure)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }

  const gpu::Libraries& api_;
  gpu::KernelModule replay_;
  CUfunction sum_ = nullptr;
  void* data_ = allocate(kBytes);
  void* other_ = allocate(kBytes);
  void* results_ = allocate(sizeof(Tally));
};

void skip(const char* reason) {
  std::printf("device: skipped, as it needs a real GPU: %s\n", reason);
}

void run() {
  gpu::Libraries api;
  try {
    api = gpu::load_libraries();
  } catch (const std::exception& error) {
    const std::string message = error.what();
    return skip(message.substr(0, message.find(';')).c_str());  // the advice is for a replay
  }
  if (api.is_virtual) return skip("these GPUs are virtual");
  api.check(api.cudaSetDevice(0));
  const Device device(api);
  device.add_all();
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace ranktape

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    ranktape::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "device: %s\n", error.what());
    return 1;
  }
}
