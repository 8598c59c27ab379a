// Runs each of the replay's kernels on GPU 0, and prints how it compares with its host twin.
#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <vector>

#include "kernels/twins.hpp"
#include "replay/gpu/board.hpp"
#include "replay/gpu/kernel_module.hpp"

namespace {

using namespace ranktape::kernels;
using namespace std::chrono_literals;
using Bytes = std::vector<unsigned char>;

constexpr std::uint64_t kSecond = 1'000'000'000;

template <class Parameters>
void run_twin(const char* name, Parameters parameters) {
  void* arguments = &parameters;
  find_twin(name)->bind(&arguments, [](const void* at) { return const_cast<void*>(at); })();
}

class Bench {
 public:
  explicit Bench(std::uint64_t count_max)
      : api_(load_onto_gpu()), kernels_(api_), data_(allocate(count_max * sizeof(double))) {
    api_.check(api_.cudaHostRegister(cells_.data(), cells_.size_bytes(), cudaHostRegisterMapped));
    api_.check(api_.cudaHostGetDevicePointer(reinterpret_cast<void**>(&mapped_), cells_.data(), 0));
    api_.check(api_.cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    api_.check(api_.cudaStreamCreateWithFlags(&other_stream_, cudaStreamNonBlocking));
  }

  // One rank's input is a wrong result in most elements, and a right one if the data only moves.
  void compare(const Values& values, std::uint64_t count) {
    Bytes on_host(count * values.element_bytes);
    Bytes on_gpu(on_host.size());
    run_twin(kFillKernel, Fill{values, 1, count, on_host.data()});
    kernels_.launch(Fill{values, 1, count, data_}, stream_);
    download(on_gpu.data(), data_, on_gpu.size());
    ++compared;
    fills_differing += on_gpu == on_host ? 0 : 1;

    on_host[on_host.size() / 2] ^= 0x10U;
    Tally twins;
    Tally gpus;
    upload(data_, on_host.data(), on_host.size());
    upload(tally_, &gpus, sizeof gpus);
    Verify verify{values, 1, count, 0, count, on_host.data(), 5, 9, &twins};
    run_twin(kVerifyKernel, verify);
    verify.data = data_;
    verify.tally = static_cast<Tally*>(tally_);
    kernels_.launch(verify, stream_);
    download(&gpus, tally_, sizeof gpus);
    const bool agrees = gpus.digest == twins.digest && gpus.wrong == twins.wrong &&
                        gpus.first_wrong == twins.first_wrong;
    verifies_differing += agrees ? 0 : 1;
    wrong_elements += gpus.wrong;
  }

  bool does_delay_last() {
    const auto start = std::chrono::steady_clock::now();
    kernels_.launch(Delay{kSecond / 20}, stream_);
    api_.check(api_.cudaStreamSynchronize(stream_));
    return std::chrono::steady_clock::now() - start >= 45ms;
  }

  enum class Opener : std::uint8_t { other_stream, host, nobody };

  // What the gate showed: while it could only wait, and in the end.
  std::string try_gate(Opener opener) {
    std::ranges::fill(cells_, 0);
    const std::uint64_t budget = opener == Opener::nobody ? kSecond / 100 : 30 * kSecond;
    kernels_.launch(Gate{&mapped_[kAwaited], 1, &mapped_[kRelease], budget, &mapped_[kState]},
                    stream_);
    kernels_.launch(Fill{.signal = {&mapped_[kBehind], 1}}, stream_);
    std::string shown;
    if (opener != Opener::nobody) {
      ranktape::gpu::poll_until([&] { return peek(&cells_[kState]) != 0; });
      std::this_thread::sleep_for(20ms);
      shown = describe_gate() + ", then ";
    }
    if (opener == Opener::host) give({&cells_[kRelease], 1});
    if (opener == Opener::other_stream) {
      kernels_.launch(Fill{.signal = {&mapped_[kAwaited], 1}}, other_stream_);
    }
    api_.check(api_.cudaStreamSynchronize(stream_));
    return shown + describe_gate();
  }

  int compared = 0;
  int fills_differing = 0;
  int verifies_differing = 0;
  std::uint64_t wrong_elements = 0;

 private:
  enum Cell : std::uint8_t { kAwaited, kRelease, kState, kBehind, kCells };

  static ranktape::gpu::Libraries load_onto_gpu() {
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    const ranktape::gpu::Libraries api = ranktape::gpu::load_libraries();
    api.check(api.cudaSetDevice(0));
    return api;
  }

  void* allocate(std::size_t bytes) const {
    void* memory = nullptr;
    api_.check(api_.cudaMalloc(&memory, bytes));
    return memory;
  }
  void upload(void* to, const void* from, std::size_t bytes) const {
    api_.check(api_.cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
    api_.check(api_.cudaDeviceSynchronize());  // S5
  }
  void download(void* to, const void* from, std::size_t bytes) const {
    api_.check(api_.cudaDeviceSynchronize());
    api_.check(api_.cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
  }

  std::string describe_gate() const {
    constexpr std::array kNames{"ahead", "holding", "passed", "expired"};
    return fmt::format("{} with the stream {}", kNames.at(peek(&cells_[kState])),
                       peek(&cells_[kBehind]) == 0 ? "held" : "let go");
  }

  ranktape::gpu::Libraries api_;
  ranktape::gpu::KernelModule kernels_;
  void* data_;
  void* tally_ = allocate(sizeof(Tally));
  ranktape::gpu::Shared<std::uint32_t> cells_{kCells};
  std::uint32_t* mapped_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaStream_t other_stream_ = nullptr;
};

}  // namespace

int main() {
  constexpr std::uint64_t kBeyondTheGrid = 1'100'003;
  Bench bench(kBeyondTheGrid);
  for (int type = 0; type <= static_cast<int>(Element::float8_e5m2); ++type) {
    const auto element = static_cast<Element>(type);
    for (const std::uint64_t count : {1, 2049}) {
      bench.compare(moved_values(element, type), count);
      for (int op = 0; op <= static_cast<int>(Operator::pre_mul_sum); ++op) {
        bench.compare(reduced_values(element, static_cast<Operator>(op), 3, type), count);
      }
    }
  }
  bench.compare(moved_values(Element::float64, 1), kBeyondTheGrid);
  fmt::print("compared: {}\nfills that differ: {}\nverifies that differ: {}\nwrong elements: {}\n",
             bench.compared, bench.fills_differing, bench.verifies_differing, bench.wrong_elements);
  fmt::print("a delay lasts: {}\n", bench.does_delay_last());
  fmt::print("a signalled gate: {}\n", bench.try_gate(Bench::Opener::other_stream));
  fmt::print("a released gate: {}\n", bench.try_gate(Bench::Opener::host));
  fmt::print("a lone gate: {}\n", bench.try_gate(Bench::Opener::nobody));
}
