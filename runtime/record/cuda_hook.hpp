// How a hook of the CUDA runtime is defined and exported.
//
// Only functions whose signature is the same in CUDA 12 and 13 may be hooked this way (I1).
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "runtime/record/hook.hpp"
#include "runtime/record/own_calls.hpp"
#include "runtime/record/streams.hpp"

namespace ranktape::hooks {

// Which of a function's exported names was called, and from where.
struct CudaEntry {
  Api api;
  Symbol& symbol;
  bool is_per_thread;  // S2: a _ptsz or _ptds name
  const void* caller;
};

class CudaHook : public Hook {
 public:
  explicit CudaHook(const CudaEntry& entry) noexcept
      : Hook(entry.api, entry.caller), entry_(entry) {}

  OwnCuda cuda() const { return OwnCuda(provider()); }

  std::shared_ptr<Stream> stream(cudaStream_t handle) const {
    const bool is_per_thread = handle == nullptr && entry_.is_per_thread;
    return streams().find(provider(), is_per_thread ? cudaStreamPerThread : handle);
  }

  // The stream's number, for a call that adds to it. 0 if the call is only being captured.
  StreamId enqueue(const std::shared_ptr<Stream>& stream) {
    if (is_capturing(provider(), *stream)) return 0;
    stream_issue_ = streams().issue(stream);
    return streams().number(provider(), *stream);
  }

  void hold_until_forwarded(Issue record) { event_issue_ = std::move(record); }

  template <class... Arguments>
  cudaError_t forward(Arguments... arguments) {
    auto* function = provider().find<cudaError_t(Arguments...)>(entry_.symbol);
    const cudaError_t error =
        function != nullptr ? function(arguments...) : cudaErrorSharedObjectSymbolNotFound;
    finish(error == cudaSuccess ? Result::success : Result::cuda_error);
    return error;
  }

 private:
  const CudaEntry& entry_;
  Issue stream_issue_;
  Issue event_issue_;
};

}  // namespace ranktape::hooks

#define RANKTAPE_APPEND(...) __VA_OPT__(, ) __VA_ARGS__

#define RANKTAPE_EXPORT_VERSION(name, api, version, run, is_per_thread, parameters, arguments) \
  extern "C" [[gnu::visibility("default")]] cudaError_t hook_##api##_##name parameters {       \
    return run({Api::api, symbol_##name, is_per_thread,                                        \
                __builtin_return_address(0)} RANKTAPE_APPEND arguments);                       \
  }                                                                                            \
  asm(".symver hook_" #api "_" #name ", " #name version);

// One process may hold two runtimes. The symbol version that a caller asks for tells which is its.
#define RANKTAPE_EXPORT_CUDA(name, ...)                                      \
  static constinit Symbol symbol_##name{#name};                              \
  RANKTAPE_EXPORT_VERSION(name, cuda_unversioned, "@@RANKTAPE", __VA_ARGS__) \
  RANKTAPE_EXPORT_VERSION(name, cuda_12, "@libcudart.so.12", __VA_ARGS__)    \
  RANKTAPE_EXPORT_VERSION(name, cuda_13, "@libcudart.so.13", __VA_ARGS__)

// `observation` runs before the call is forwarded, and sees the parameters and `hook`.
#define RANKTAPE_CUDA_HOOK(name, parameters, arguments, observation)       \
  static_assert(std::is_same_v<decltype(::name), cudaError_t parameters>); \
  [[gnu::noinline]] static cudaError_t run_##name(                         \
      const CudaEntry& entry RANKTAPE_APPEND parameters) {                 \
    CudaHook hook(entry);                                                  \
    if (hook.is_observing()) guarded([&] { observation; });                \
    return hook.forward arguments;                                         \
  }                                                                        \
  RANKTAPE_EXPORT_CUDA(name, run_##name, false, parameters, arguments)

// Also hooks the twin for which stream 0 is the per-thread stream.
#define RANKTAPE_CUDA_TWIN_HOOKS(name, suffix, parameters, arguments, observation) \
  RANKTAPE_CUDA_HOOK(name, parameters, arguments, observation)                     \
  RANKTAPE_EXPORT_CUDA(name##suffix, run_##name, true, parameters, arguments)
