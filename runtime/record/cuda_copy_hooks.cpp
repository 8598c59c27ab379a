// Copies. Whether one holds up the host depends on the memory at its ends (S5, S6).
#include <cstdint>
#include <optional>

#include "runtime/record/cuda_hook.hpp"
#include "runtime/record/graphs.hpp"
#include "runtime/record/native_caller.hpp"

namespace ranktape::hooks {
namespace {

constexpr std::nullopt_t kSynchronous = std::nullopt;

// An end in a device variable is null here, as its address is not the symbol's.
struct Transfer {
  const void* to;
  const void* from;
  std::size_t bytes;
  cudaMemcpyKind kind;
  bool is_pitched = false;
};

Memory classify(const CudaHook& hook, const void* address, bool is_said_to_be_device) {
  if (is_said_to_be_device || address == nullptr) return Memory::device;
  return hook.cuda().describe(address).memory;
}

bool may_block(const Copy& copy) {
  const auto is_reachable = [](Memory memory) {
    return memory == Memory::device || memory == Memory::pinned;
  };
  const bool has_device_end = copy.from == Memory::device || copy.to == Memory::device;
  return !(copy.is_async && has_device_end && is_reachable(copy.from) && is_reachable(copy.to));
}

void observe_copy(CudaHook& hook, const Transfer& transfer, std::optional<cudaStream_t> stream) {
  if (transfer.bytes == 0) return;
  const auto own = hook.stream(stream.value_or(nullptr));
  const StreamId id = hook.enqueue(own);
  const bool is_within = transfer.kind == cudaMemcpyDeviceToDevice;
  const Copy copy{
      .stream = id,
      .from = classify(hook, transfer.from, is_within || transfer.kind == cudaMemcpyDeviceToHost),
      .to = classify(hook, transfer.to, is_within || transfer.kind == cudaMemcpyHostToDevice),
      .is_async = stream.has_value(),
      .bytes = transfer.bytes,
      .from_address = reinterpret_cast<std::uintptr_t>(transfer.from),
      .to_address = reinterpret_cast<std::uintptr_t>(transfer.to),
      .is_pitched = transfer.is_pitched,
      .stack = native_caller(hook.caller())};
  if (id == 0) {
    // A graph's copy holds up no host, which a Copy of pageable memory would say that it does.
    return may_block(copy) ? graphs::capture_work(*own, Work{0, WorkKind::kernel})
                           : graphs::capture_work(*own, copy);
  }
  hook.write(copy);
  if (may_block(copy)) hook.may_block();
}

}  // namespace

// clang-format off
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpy, _ptds,
    (void* to, const void* from, size_t bytes, cudaMemcpyKind kind), (to, from, bytes, kind),
    observe_copy(hook, {to, from, bytes, kind}, kSynchronous))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpyAsync, _ptsz,
    (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
    (to, from, bytes, kind, stream),
    observe_copy(hook, {to, from, bytes, kind}, stream))

RANKTAPE_CUDA_HOOK(cudaMemcpyPeer,
    (void* to, int to_device, const void* from, int from_device, size_t bytes),
    (to, to_device, from, from_device, bytes),
    observe_copy(hook, {to, from, bytes, cudaMemcpyDeviceToDevice}, kSynchronous))
RANKTAPE_CUDA_HOOK(cudaMemcpyPeerAsync,
    (void* to, int to_device, const void* from, int from_device, size_t bytes, cudaStream_t stream),
    (to, to_device, from, from_device, bytes, stream),
    observe_copy(hook, {to, from, bytes, cudaMemcpyDeviceToDevice}, stream))

RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpy2D, _ptds,
    (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
     cudaMemcpyKind kind),
    (to, to_pitch, from, from_pitch, width, height, kind),
    observe_copy(hook, {to, from, width * height, kind, true}, kSynchronous))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpy2DAsync, _ptsz,
    (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
     cudaMemcpyKind kind, cudaStream_t stream),
    (to, to_pitch, from, from_pitch, width, height, kind, stream),
    observe_copy(hook, {to, from, width * height, kind, true}, stream))

RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpyToSymbol, _ptds,
    (const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind),
    (symbol, from, bytes, offset, kind),
    observe_copy(hook, {nullptr, from, bytes, kind}, kSynchronous))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpyToSymbolAsync, _ptsz,
    (const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind,
     cudaStream_t stream),
    (symbol, from, bytes, offset, kind, stream),
    observe_copy(hook, {nullptr, from, bytes, kind}, stream))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpyFromSymbol, _ptds,
    (void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind),
    (to, symbol, bytes, offset, kind),
    observe_copy(hook, {to, nullptr, bytes, kind}, kSynchronous))
RANKTAPE_CUDA_TWIN_HOOKS(cudaMemcpyFromSymbolAsync, _ptsz,
    (void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
     cudaStream_t stream),
    (to, symbol, bytes, offset, kind, stream),
    observe_copy(hook, {to, nullptr, bytes, kind}, stream))
// clang-format on

}  // namespace ranktape::hooks
