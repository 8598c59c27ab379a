// How fast one core reduces buffers that fit no cache, beside copying one. Rates count the bytes
// that are read and those that are written.
#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <cstring>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/reduce.hpp"

namespace ranktape::kernels {
namespace {

constexpr std::size_t kBytes = std::size_t{128} << 20U;
constexpr std::size_t kInputsMax = 4;

// Aligned as device memory is. In every floating format, its bytes make ordinary numbers.
std::byte* buffer(std::size_t number) {
  static auto* const all = [] {
    constexpr std::size_t kTotal = (kInputsMax + 1) * kBytes;
    void* memory =
        mmap(nullptr, kTotal, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return static_cast<std::byte*>(std::memset(memory, 0x3f, kTotal));
  }();
  return all + number * kBytes;
}

template <class Work>
void add(const std::string& name, std::size_t input_count, Work work) {
  benchmark::RegisterBenchmark(
      name.c_str(),
      [=](benchmark::State& state) {
        std::vector<const std::byte*> inputs;
        while (inputs.size() < input_count) inputs.push_back(buffer(inputs.size()));
        for ([[maybe_unused]] auto _ : state) {
          work(inputs, buffer(kInputsMax));
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * (input_count + 1) * kBytes);
      })
      ->Unit(benchmark::kMillisecond)
      ->MinTime(0.15);
}

void add_reductions(const std::string& type, Element element, std::size_t element_bytes) {
  const std::size_t count = kBytes / element_bytes;
  for (const auto& [name, op, ranks] : {std::tuple("_sum_of_2", Operator::sum, 2),
                                        {"_sum_of_4", Operator::sum, 4},
                                        {"_max_of_2", Operator::max, 2}}) {
    add(type + name, ranks,
        [shape = ReduceShape{element, op, count}](const auto& inputs, std::byte* output) {
          combine(shape, inputs, output);
        });
  }
}

void add_all() {
  add("memcpy", 1,
      [](const auto& inputs, std::byte* output) { std::memcpy(output, inputs[0], kBytes); });
  add_reductions("float32", Element::float32, 4);
  add_reductions("float64", Element::float64, 8);
  add_reductions("float16", Element::float16, 2);
  add_reductions("bfloat16", Element::bfloat16, 2);
  add_reductions("float8_e4m3", Element::float8_e4m3, 1);
  add_reductions("float8_e5m2", Element::float8_e5m2, 1);
  add_reductions("int8", Element::int8, 1);
  add_reductions("int64", Element::int64, 8);
  add("float32_scaled_for_avg", 1, [](const auto& inputs, std::byte* output) {
    prepare({Element::float32, Operator::avg, kBytes / 4}, 2, nullptr, inputs[0], output);
  });
}

}  // namespace
}  // namespace ranktape::kernels

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  ranktape::kernels::add_all();
  benchmark::RunSpecifiedBenchmarks();
}
