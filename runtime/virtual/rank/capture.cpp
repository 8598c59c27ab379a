#include "runtime/virtual/rank/capture.hpp"

#include <algorithm>
#include <utility>

#include "runtime/virtual/ordering.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"

namespace ranktape::ordering {
namespace {

thread_local cudaStreamCaptureMode threads_mode = cudaStreamCaptureModeGlobal;

// Whether the legacy stream would have to wait for the captured one (S1).
bool shuts_out(const Capture& capture, const Stream& stream) {
  return stream.kind == StreamKind::legacy && capture.stream->device == stream.device &&
         capture.stream->kind != StreamKind::non_blocking;
}

template <class IsCause>
bool spoil(Context& context, const IsCause& is_cause) {
  bool has_cause = false;
  for (Capture& capture : context.captures) {
    if (is_cause(capture)) has_cause = capture.is_spoilt = true;
  }
  return has_cause;
}

auto capture_of(Locked& context, const std::shared_ptr<Stream>& stream) {
  return std::ranges::find(context->captures, stream, &Capture::stream);
}

void begin(Locked& context, const std::shared_ptr<Stream>& stream, cudaStreamCaptureMode mode) {
  if (!device::is_hostile()) throw CudaFailure{device::refuse("cudaStreamBeginCapture")};
  require(mode <= cudaStreamCaptureModeRelaxed);
  require(stream->kind != StreamKind::legacy, cudaErrorStreamCaptureUnsupported);
  require(capture_of(context, stream) == context->captures.end(), cudaErrorIllegalState);
  context->captures.push_back({stream, mode, context->thread_id()});
}

void end(Locked& context, const std::shared_ptr<Stream>& stream, cudaGraph_t* graph) {
  static char empty_graph;
  const auto capture = capture_of(context, stream);
  require(capture != context->captures.end(), cudaErrorIllegalState);
  require(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == context->thread_id(),
          cudaErrorStreamCaptureWrongThread);
  const bool is_spoilt = capture->is_spoilt;
  context->captures.erase(capture);
  if (graph != nullptr) *graph = is_spoilt ? nullptr : reinterpret_cast<cudaGraph_t>(&empty_graph);
  require(!is_spoilt, cudaErrorStreamCaptureInvalidated);
}

void give_status(Locked& context, const std::shared_ptr<Stream>& stream,
                 cudaStreamCaptureStatus* status) {
  require(status != nullptr);
  const auto& captures = context->captures;
  require(std::ranges::none_of(captures, [&](auto& each) { return shuts_out(each, *stream); }),
          cudaErrorStreamCaptureImplicit);
  const auto capture = capture_of(context, stream);
  if (capture == captures.end()) {
    *status = cudaStreamCaptureStatusNone;
  } else {
    *status =
        capture->is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  }
}

}  // namespace

void require_uncaptured(Context& context, const Stream& stream) {
  if (spoil(context, [&](const Capture& each) { return each.stream.get() == &stream; })) {
    throw CudaFailure{device::refuse("calls on a stream that is being captured")};
  }
  require(!spoil(context, [&](const Capture& each) { return shuts_out(each, stream); }),
          cudaErrorStreamCaptureImplicit);
}

void require_unsafe_calls_allowed(Locked& context) {
  if (threads_mode == cudaStreamCaptureModeRelaxed) return;
  const auto forbids = [&](const Capture& capture) {
    if (capture.thread == context->thread_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && threads_mode == capture.mode;
  };
  require(!spoil(*context, forbids), cudaErrorStreamCaptureUnsupported);
}

// clang-format off
RANKTAPE_CUDA_TWINS(cudaStreamBeginCapture, _ptsz, (cudaStream_t handle, cudaStreamCaptureMode mode),
    begin(context, stream_of.to_ask(context, handle), mode))
RANKTAPE_CUDA_TWINS(cudaStreamEndCapture, _ptsz, (cudaStream_t handle, cudaGraph_t* graph),
    end(context, stream_of.to_ask(context, handle), graph))
RANKTAPE_CUDA_ENTRY(cudaThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode* mode),
    require(mode != nullptr);
    std::swap(*mode, threads_mode))

// The versions of these differ only in the later outputs, which describe the graph (I1).
#define CAPTURE_STATUS(name)                                                               \
  RANKTAPE_CUDA_TWINS(name, _ptsz, (cudaStream_t handle, cudaStreamCaptureStatus* status), \
      give_status(context, stream_of.to_ask(context, handle), status))
CAPTURE_STATUS(cudaStreamIsCapturing)
CAPTURE_STATUS(cudaStreamGetCaptureInfo)
CAPTURE_STATUS(cudaStreamGetCaptureInfo_v2)
CAPTURE_STATUS(cudaStreamGetCaptureInfo_v3)
// clang-format on

RANKTAPE_CUDA_REFUSE(cudaStreamBeginCaptureToGraph, _ptsz)
RANKTAPE_CUDA_REFUSE(cudaStreamUpdateCaptureDependencies, _ptsz)
RANKTAPE_CUDA_REFUSE(cudaStreamUpdateCaptureDependencies_v2, _ptsz)

}  // namespace ranktape::ordering

cudaError_t ranktape::check_captures() {
  if (!device::is_hostile()) return cudaSuccess;
  return ordering::run_cuda_entry(ordering::require_unsafe_calls_allowed);
}
