// Fingerprints the same bytes on the GPU and on the host. A sample's model tells what it is of, and
// its group where it was taken. The arguments are the size in MiB, and "nccl" or "alone".
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/record/adapter_api.h"

#define API(name) \
  reinterpret_cast<decltype(&ranktape_##name)>(dlsym(RTLD_DEFAULT, "ranktape_" #name))

#define MUST(call) must(#call, call)

namespace {

using Ranges = std::vector<std::pair<std::size_t, std::size_t>>;  // offset and length

void must(const char* call, int result) {
  if (result == 0) return;
  std::fprintf(stderr, "%s failed with %d\n", call, result);
  std::exit(1);
}

void sample(std::uint32_t model, int device, const void* base, const Ranges& ranges,
            cudaStream_t stream = nullptr) {
  std::vector<ranktape_region> regions;
  for (const auto& [offset, bytes] : ranges) {
    regions.push_back({static_cast<const char*>(base) + offset, bytes});
  }
  const ranktape_sample sample{.model = model,
                               .group = device == RANKTAPE_ON_HOST ? 1U : 2U,
                               .device = device,
                               .stream = stream};
  API(fingerprint)(&sample, regions.data(), regions.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 || API(enable_fingerprints) == nullptr || !API(enable_fingerprints)()) return 2;
  const std::size_t bytes = std::strtoul(argv[1], nullptr, 10) << 20U;
  ncclComm_t comm = nullptr;
  if (std::strcmp(argv[2], "nccl") == 0) MUST(ncclCommInitAll(&comm, 1, nullptr));

  std::vector<std::uint64_t> host(bytes / sizeof(std::uint64_t));
  std::uint64_t noise = 1;
  for (std::uint64_t& word : host) word = noise = noise * 6364136223846793005U + 1;
  void* device = nullptr;
  cudaStream_t stream = nullptr;
  MUST(cudaMalloc(&device, bytes));
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  MUST(cudaMemcpy(device, host.data(), bytes, cudaMemcpyHostToDevice));
  MUST(cudaDeviceSynchronize());

  Ranges assorted{{3, bytes - 3}, {bytes - 5, 5}};
  for (std::size_t index = 0; index < 700; ++index) {
    assorted.emplace_back(index % 16, index < 400 ? index / 16 : index * index);
  }
  const Ranges whole{{0, bytes}};
  sample(1, RANKTAPE_ON_HOST, host.data(), assorted);
  sample(2, RANKTAPE_ON_HOST, host.data(), whole);
  sample(3, RANKTAPE_ON_HOST, host.data(), assorted);

  sample(1, 0, device, assorted);
  MUST(cudaDeviceSynchronize());
  const auto start = std::chrono::steady_clock::now();
  sample(2, 0, device, whole, stream);
  MUST(cudaStreamSynchronize(stream));
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  std::printf("%.0f GB/s\n", bytes / time.count());
  if (comm != nullptr) MUST(ncclCommDestroy(comm));

  // Later work must not change the values, and nobody waits for them but the recorder's exit.
  sample(3, 0, device, assorted, stream);
  MUST(cudaMemsetAsync(device, 0, bytes, stream));
  MUST(cudaGetLastError());
}
