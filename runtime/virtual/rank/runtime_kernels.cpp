// Kernels that are launched through the runtime. One that the program has given a host twin runs in
// its stream's order, and any other fails with its name.
#include <ranktape/twin.hpp>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/virtual/device/guarded.hpp"
#include "runtime/virtual/device/internal.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

struct OwnTwin {
  std::vector<std::size_t> parameter_bytes;
  void* state = nullptr;
  decltype(twin_detail::Registration::run) run = nullptr;
};

struct OwnTwins {
  std::unordered_map<const void*, OwnTwin> by_kernel;
};

std::optional<OwnTwin> twin_of(const void* kernel) {
  const device::Guarded<OwnTwins> twins;
  const auto found = twins->by_kernel.find(kernel);
  return found == twins->by_kernel.end() ? std::nullopt : std::optional(found->second);
}

unsigned limit(cudaDeviceAttr which) { return device::attribute(which, device::current()); }

bool is_within(dim3 extent, cudaDeviceAttr x, cudaDeviceAttr y, cudaDeviceAttr z) {
  return extent.x - 1 < limit(x) && extent.y - 1 < limit(y) && extent.z - 1 < limit(z);
}

std::function<void()> bind(const OwnTwin& twin, const Launch& launch, void* const* arguments) {
  std::vector<std::string> values;
  for (const std::size_t bytes : twin.parameter_bytes) {
    require(arguments != nullptr && arguments[values.size()] != nullptr);
    values.emplace_back(static_cast<const char*>(arguments[values.size()]), bytes);
  }
  return [twin, launch, values = std::move(values)] {
    std::vector<const void*> addresses;
    addresses.reserve(values.size());
    for (const std::string& value : values) addresses.push_back(value.data());
    twin.run(twin.state, &launch, addresses.data());
  };
}

cudaError_t launch(StreamNames stream_of, const void* kernel, dim3 grid, dim3 block,
                   void* const* arguments, std::size_t shared_bytes, cudaStream_t handle) {
  const std::optional<OwnTwin> twin = twin_of(kernel);
  if (!twin) return device::refuse_launch(kernel);
  return run_cuda_entry([&](Locked& context) {
    require(
        is_within(grid, cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY, cudaDevAttrMaxGridDimZ) &&
            is_within(block, cudaDevAttrMaxBlockDimX, cudaDevAttrMaxBlockDimY,
                      cudaDevAttrMaxBlockDimZ) &&
            block.x * block.y * block.z <= limit(cudaDevAttrMaxThreadsPerBlock),
        cudaErrorInvalidConfiguration);
    require(shared_bytes <= limit(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    const auto stream = stream_of(context, handle);
    require(stream->device == device::current(), cudaErrorInvalidResourceHandle);
    const Launch shape{grid, block, shared_bytes, stream->device, device::host_view};
    launch_kernel(context, *stream, kernel, Task{bind(*twin, shape, arguments)});
  });
}

cudaError_t launch(StreamNames stream_of, const cudaLaunchConfig_t* config, const void* kernel,
                   void* const* arguments) {
  if (config == nullptr) return device::report(cudaErrorInvalidValue);
  return launch(stream_of, kernel, config->gridDim, config->blockDim, arguments,
                config->dynamicSmemBytes, config->stream);
}

// Libraries such as CUB ask about a kernel before they launch it.
template <class Answer>
cudaError_t describe(const void* kernel, const Answer& answer) {
  if (!twin_of(kernel)) return device::refuse_kernel(kernel);
  return run_cuda_entry([&](Locked& /*context*/) { answer(); });
}

// CUDA 12's structure is shorter, so only the fields that both have are written.
void give_attributes(cudaFuncAttributes* attributes) {
  require(attributes != nullptr);
  std::memset(static_cast<void*>(attributes), 0, offsetof(cudaFuncAttributes, clusterDimMustBeSet));
  attributes->maxThreadsPerBlock = static_cast<int>(limit(cudaDevAttrMaxThreadsPerBlock));
  attributes->maxDynamicSharedSizeBytes =
      static_cast<int>(limit(cudaDevAttrMaxSharedMemoryPerBlock));
  attributes->ptxVersion = attributes->binaryVersion =
      static_cast<int>(10 * limit(cudaDevAttrComputeCapabilityMajor));
}

void give_occupancy(int* blocks, int threads) {
  require(blocks != nullptr && threads > 0);
  *blocks = static_cast<int>(std::min(limit(cudaDevAttrMaxThreadsPerMultiProcessor) / threads,
                                      limit(cudaDevAttrMaxBlocksPerMultiprocessor)));
}

}  // namespace

RANKTAPE_DEVICE_API void ranktape_virtual_add_twin(const twin_detail::Registration* twin) {
  device::Guarded<OwnTwins>()->by_kernel[twin->kernel] = {
      {twin->parameter_bytes, twin->parameter_bytes + twin->parameter_count},
      twin->twin,
      twin->run};
}

#define ENTRY(name, parameters, ...)                                      \
  RANKTAPE_DEVICE_API cudaError_t entry_##name parameters __asm__(#name); \
  cudaError_t entry_##name parameters { return __VA_ARGS__; }
#define LAUNCH(name, parameters, ...)                              \
  ENTRY(name, parameters, launch({cudaStreamLegacy}, __VA_ARGS__)) \
  ENTRY(name##_ptsz, parameters, launch({cudaStreamPerThread}, __VA_ARGS__))
#define PLAIN_LAUNCH(name)                                                         \
  LAUNCH(name,                                                                     \
         (const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, \
          cudaStream_t stream),                                                    \
         kernel, grid, block, values, shared, stream)

// clang-format off
PLAIN_LAUNCH(cudaLaunchKernel)
PLAIN_LAUNCH(cudaLaunchCooperativeKernel)
PLAIN_LAUNCH(__cudaLaunchKernel)  // I6
LAUNCH(cudaLaunchKernelExC, (const cudaLaunchConfig_t* config, const void* kernel, void** values),
    config, kernel, values)

ENTRY(cudaFuncGetAttributes, (cudaFuncAttributes* attributes, const void* kernel),
    describe(kernel, [&] { give_attributes(attributes); }))
ENTRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, const void* kernel, int threads),
    describe(kernel, [&] { give_occupancy(blocks, threads); }))
ENTRY(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* blocks, const void* kernel, int threads),
    describe(kernel, [&] { give_occupancy(blocks, threads); }))
// These tune what a twin does not have.
ENTRY(cudaFuncSetAttribute, (const void* kernel), describe(kernel, [] {}))
ENTRY(cudaFuncSetCacheConfig, (const void* kernel), describe(kernel, [] {}))
ENTRY(cudaKernelSetAttributeForDevice, (const void* kernel), describe(kernel, [] {}))
// clang-format on

}  // namespace ranktape::ordering
