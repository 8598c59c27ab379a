// What the CUDA entry points share.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <exception>

#include "runtime/virtual/device/device.hpp"
#include "runtime/virtual/device/export.hpp"
#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

inline void require(bool condition, cudaError_t error = cudaErrorInvalidValue) {
  if (!condition) throw CudaFailure{error};
}

// Runs `body(context)`, and turns what it throws into the entry point's error.
template <class Body>
cudaError_t run_cuda_entry(const Body& body) {
  try {
    require(device::visible_count() > 0, cudaErrorNoDevice);
    Locked context;
    body(context);
    return cudaSuccess;
  } catch (const CudaFailure& failure) {
    return device::report(failure.error);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ranktape: %s\n", error.what());
    return device::report(cudaErrorDevicesUnavailable);
  }
}

// S2: an entry point's suffix says which stream a null handle names.
struct StreamNames {
  cudaStream_t null_stream;

  std::shared_ptr<Stream> operator()(Locked& context, cudaStream_t handle) const {
    return context->stream(handle != nullptr ? handle : null_stream, device::current());
  }

  std::shared_ptr<Stream> to_ask(Locked& context, cudaStream_t handle) const {
    return context->stream_to_ask(handle != nullptr ? handle : null_stream, device::current());
  }
};

}  // namespace ranktape::ordering

// Defines an entry point. Its body, the last argument, may use `context` and the parameters. The
// assembler name lets one definition serve signatures that differ between CUDA versions (I1).
#define RANKTAPE_CUDA_ENTRY(name, parameters, ...)                                 \
  RANKTAPE_DEVICE_API cudaError_t entry_##name parameters __asm__(#name);          \
  cudaError_t entry_##name parameters {                                            \
    return run_cuda_entry([&]([[maybe_unused]] Locked& context) { __VA_ARGS__; }); \
  }

// The same, with its per-thread twin. The body may also use `stream_of(context, handle)`.
#define RANKTAPE_CUDA_TWINS(name, suffix, parameters, ...)                                        \
  RANKTAPE_CUDA_ENTRY(name, parameters, const StreamNames stream_of{cudaStreamLegacy};            \
                      __VA_ARGS__)                                                                \
  RANKTAPE_CUDA_ENTRY(name##suffix, parameters, const StreamNames stream_of{cudaStreamPerThread}; \
                      __VA_ARGS__)
