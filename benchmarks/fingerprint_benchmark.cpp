// How fast one core fingerprints host memory, beside copying it and hashing it with XXH3.
#include <benchmark/benchmark.h>
#include <dlfcn.h>

#include <cstring>
#include <string>
#include <vector>

#include "kernels/fingerprint.hpp"
#include "traces/hash.hpp"

namespace ranktape {
namespace {

// `work` gets the input, as much room for output, and their size.
template <class Work>
void add(const std::string& name, Work work) {
  benchmark::RegisterBenchmark(
      name.c_str(),
      [work](benchmark::State& state) {
        const auto bytes = static_cast<std::size_t>(state.range(0)) << 10U;
        const std::vector<char> input(bytes, 1);
        std::vector<char> output(bytes, 2);
        for ([[maybe_unused]] auto _ : state) {
          benchmark::DoNotOptimize(work(input.data(), output.data(), bytes));
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * bytes);
      })
      ->ArgName("KiB")
      ->Arg(256)         // fits a core's own cache
      ->Arg(512 << 10U)  // fits no cache
      ->Unit(benchmark::kMicrosecond);
}

void add_hash(const std::string& name, std::uint64_t (*hash)(const void*, std::size_t)) {
  add(name, [hash](const char* input, char*, std::size_t bytes) { return hash(input, bytes); });
}

void add_all() {
  add("memcpy", [](const char* input, char* output, std::size_t bytes) {
    return std::memcpy(output, input, bytes);
  });
  for (const kernels::FingerprintTarget& target : kernels::fingerprint_targets()) {
    add_hash(std::string("fingerprint_") + target.name, target.fingerprint);
  }
  add_hash("xxh3_sse2",
           [](const void* data, std::size_t bytes) { return hash_bytes(data, bytes); });
  // XXH3 at its best: Debian's library has a version that picks the widest vectors.
  void* library = dlopen("libxxhash.so.0", RTLD_NOW);
  if (void* hash = library != nullptr ? dlsym(library, "XXH3_64bits_dispatch") : nullptr) {
    add_hash("xxh3_widest", reinterpret_cast<std::uint64_t (*)(const void*, std::size_t)>(hash));
  }
}

}  // namespace
}  // namespace ranktape

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  ranktape::add_all();
  benchmark::RunSpecifiedBenchmarks();
}
