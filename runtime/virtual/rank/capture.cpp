#include "runtime/virtual/rank/capture.hpp"

#include <algorithm>
#include <utility>

#include "runtime/virtual/ordering.hpp"
#include "runtime/virtual/rank/cuda_entry.hpp"
#include "runtime/virtual/rank/graph.hpp"
#include "runtime/virtual/rank/queries.hpp"
#include "runtime/virtual/rank/streams.hpp"

namespace ranktape::ordering {
namespace {

thread_local cudaStreamCaptureMode threads_mode = cudaStreamCaptureModeGlobal;

struct Place {
  Capture* capture = nullptr;
  std::size_t lane = 0;

  explicit operator bool() const { return capture != nullptr; }
  Graph& graph() const { return *capture->graph; }
  LaneClock& clock() const { return capture->lanes[lane].clock; }

  void count_work() const {
    ++clock()[lane];
    ++graph().nodes;
  }
};

Place place_of(Context& context, const Stream& stream) {
  for (Capture& capture : context.captures) {
    for (std::size_t lane = 0; lane < capture.lanes.size(); ++lane) {
      if (capture.lanes[lane].stream.get() == &stream) return {&capture, lane};
    }
  }
  return {};
}

Capture* capture_numbered(Context& context, std::uint64_t number) {
  const auto found = std::ranges::find(context.captures, number, &Capture::number);
  return found == context.captures.end() ? nullptr : &*found;
}

Place add_lane(Capture& capture, const std::shared_ptr<Stream>& stream) {
  capture.lanes.push_back({stream});
  capture.graph->lane_devices.push_back(stream->device);
  return {&capture, capture.lanes.size() - 1};
}

[[noreturn]] void spoil(Capture& capture, cudaError_t error) {
  capture.is_spoilt = true;
  throw CudaFailure{error};
}

template <class IsCause>
bool spoil_each(Context& context, const IsCause& is_cause) {
  bool has_cause = false;
  for (Capture& capture : context.captures) {
    if (is_cause(capture)) has_cause = capture.is_spoilt = true;
  }
  return has_cause;
}

// Whether the legacy stream would have to wait for a captured one (S1).
bool shuts_out(const Capture& capture, const Stream& stream) {
  return stream.kind == StreamKind::legacy &&
         std::ranges::any_of(capture.lanes, [&](const Capture::Lane& lane) {
           return lane.stream->device == stream.device &&
                  lane.stream->kind != StreamKind::non_blocking;
         });
}

bool is_joined(Capture& capture) {
  for (std::size_t lane = 1; lane < capture.lanes.size(); ++lane) {
    if (capture.lanes[0].clock[lane] < capture.lanes[lane].clock[lane]) return false;
  }
  return true;
}

void begin(Locked& context, const std::shared_ptr<Stream>& stream, cudaStreamCaptureMode mode) {
  require(mode <= cudaStreamCaptureModeRelaxed);
  require(stream->kind != StreamKind::legacy, cudaErrorStreamCaptureUnsupported);
  require(!place_of(*context, *stream), cudaErrorIllegalState);
  context->captures.push_back(
      {++context->last_capture, std::make_shared<Graph>(), mode, context->thread_id()});
  add_lane(context->captures.back(), stream);
  context->has_captures = true;
}

void end(Locked& context, const Stream& stream, cudaGraph_t* handle) {
  const Place place = place_of(*context, stream);
  require(place.capture != nullptr, cudaErrorIllegalState);
  if (place.lane != 0) spoil(*place.capture, cudaErrorStreamCaptureUnmatched);
  require(place.capture->mode == cudaStreamCaptureModeRelaxed ||
              place.capture->thread == context->thread_id(),
          cudaErrorStreamCaptureWrongThread);
  Capture capture = std::move(*place.capture);
  context->captures.remove_if([&](const Capture& each) { return &each == place.capture; });
  context->has_captures = !context->captures.empty();
  if (handle != nullptr) *handle = nullptr;
  require(!capture.is_spoilt, cudaErrorStreamCaptureInvalidated);
  require(is_joined(capture), cudaErrorStreamCaptureUnjoined);
  if (handle == nullptr) return;
  *handle = reinterpret_cast<cudaGraph_t>(capture.graph.get());
  context->graphs.emplace(*handle, std::move(capture.graph));
}

void give_status(Locked& context, const Stream& stream, cudaStreamCaptureStatus* status,
                 unsigned long long* number = nullptr) {
  require(status != nullptr);
  require(std::ranges::none_of(context->captures,
                               [&](const Capture& each) { return shuts_out(each, stream); }),
          cudaErrorStreamCaptureImplicit);
  *status = cudaStreamCaptureStatusNone;
  if (const Capture* capture = place_of(*context, stream).capture) {
    *status =
        capture->is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (number != nullptr) *number = capture->number;
  }
}

struct CaptureInfo {
  cudaStreamCaptureStatus* status;
  unsigned long long* number;
  cudaGraph_t* graph;
  const void** dependencies;
  const void** edges;
  std::size_t* dependency_count;
};

// A graph here has no nodes to name. Every call that would take one is refused.
void give_info(Locked& context, const Stream& stream, const CaptureInfo& info) {
  give_status(context, stream, info.status, info.number);
  const Place place = place_of(*context, stream);
  if (!place) return;
  if (info.graph != nullptr) *info.graph = reinterpret_cast<cudaGraph_t>(&place.graph());
  if (info.dependencies != nullptr) *info.dependencies = nullptr;
  if (info.edges != nullptr) *info.edges = nullptr;
  if (info.dependency_count != nullptr) *info.dependency_count = 0;
}

void launch_group(Locked& context, const LaunchPlaces& places,
                  const std::vector<CapturedCall>& calls) {
  for (const CapturedCall& each : calls) {
    require(!each.communicator->is_ended, cudaErrorLaunchFailure);
  }
  context->tell(GroupStart{});
  // M17: this tells the machine that the calls need not connect.
  context->ask(Work{begin_issue(context, *places.lanes[calls.front().lane]), WorkKind::graph},
               Task{[] {}});
  for (const CapturedCall& each : calls) {
    Stream& stream = *places.lanes[each.lane];
    Call call = each.call;
    call.stream = begin_issue(context, stream);
    seed_queries(context, stream, each.communicator->rank);
    context->ask(call, {}, each.scalar);
  }
  require(!is_failure(context.await(context->ask(GroupEnd{})).result), cudaErrorLaunchFailure);
}

}  // namespace

void require_usable(Context& context, const Stream& stream) {
  const Place place = place_of(context, stream);
  require(!place || !place.capture->is_spoilt, cudaErrorStreamCaptureInvalidated);
  require(!spoil_each(context, [&](const Capture& each) { return shuts_out(each, stream); }),
          cudaErrorStreamCaptureImplicit);
}

void require_uncaptured(Context& context, const Stream& stream) {
  if (const Place place = place_of(context, stream)) {
    spoil(*place.capture, cudaErrorStreamCaptureUnsupported);
  }
}

void require_uncaptured(Context& context, const CudaEvent& event) {
  require(capture_numbered(context, event.captured.capture) == nullptr, cudaErrorCapturedEvent);
}

void require_unsafe_calls_allowed(Locked& context) {
  if (threads_mode == cudaStreamCaptureModeRelaxed) return;
  const auto forbids = [&](const Capture& capture) {
    if (capture.thread == context->thread_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && threads_mode == capture.mode;
  };
  require(!spoil_each(*context, forbids), cudaErrorStreamCaptureUnsupported);
}

bool is_captured(Context& context, const Stream& stream) {
  return place_of(context, stream).capture != nullptr;
}

void issue_or_capture(Locked& context, Stream& stream, IssueWork issue) {
  const Place place = place_of(*context, stream);
  if (!place) return issue(context, stream);
  place.count_work();
  place.graph().steps.emplace_back(
      [lane = place.lane, issue = std::move(issue)](Locked& later, const LaunchPlaces& places) {
        issue(later, *places.lanes[lane]);
      });
}

void record_or_capture(Locked& context, const std::shared_ptr<CudaEvent>& event, Stream& stream,
                       bool is_external) {
  require(event->device == stream.device, cudaErrorInvalidResourceHandle);  // S3
  const Place place = place_of(*context, stream);
  if (!place || is_external) {
    return issue_or_capture(context, stream, [event](Locked& later, Stream& lane) {
      record_event(later, *event, lane);
    });
  }
  const std::size_t mark = place.graph().marks++;
  event->captured = {place.capture->number, mark, place.clock()};
  event->is_done = true;  // it no longer stands for its earlier record
  event->time = nullptr;
  ++event->records;
  place.graph().steps.emplace_back(
      [lane = place.lane, mark](Locked& later, const LaunchPlaces& places) {
        places.marks[mark]->device = places.lanes[lane]->device;
        record_event(later, *places.marks[mark], *places.lanes[lane]);
      });
}

void wait_or_capture(Locked& context, const std::shared_ptr<Stream>& stream,
                     const std::shared_ptr<CudaEvent>& event, bool is_external) {
  Place place = place_of(*context, *stream);
  Capture* const source = capture_numbered(*context, event->captured.capture);
  if (source == nullptr || (place && is_external)) {
    if (place && !is_external) {
      if (event->records == 0) return;  // S3
      spoil(*place.capture, cudaErrorStreamCaptureIsolation);
    }
    return issue_or_capture(context, *stream, [event](Locked& later, Stream& lane) {
      make_stream_wait(later, lane, *event);
    });
  }
  if (stream->kind == StreamKind::legacy) spoil(*source, cudaErrorStreamCaptureImplicit);
  if (!place) place = add_lane(*source, stream);
  if (place.capture != source) spoil(*place.capture, cudaErrorStreamCaptureMerge);
  for (const auto& [lane, work] : event->captured.clock) {
    place.clock()[lane] = std::max(place.clock()[lane], work);
  }
  place.graph().steps.emplace_back(
      [lane = place.lane, mark = event->captured.mark](Locked& later, const LaunchPlaces& places) {
        make_stream_wait(later, *places.lanes[lane], *places.marks[mark]);
      });
}

void capture_call(Locked& context, const Stream& stream, CapturedCall call) {
  const Place place = place_of(*context, stream);
  call.capture = place.capture->number;
  call.lane = place.lane;
  context->thread().captured_calls.push_back(std::move(call));
  if (context->thread().group_depth == 0) end_captured_group(context, true);
}

void end_captured_group(Locked& context, bool launches) {
  std::map<std::uint64_t, std::vector<CapturedCall>> groups;
  for (CapturedCall& call : std::exchange(context->thread().captured_calls, {})) {
    if (launches) groups[call.capture].push_back(std::move(call));
  }
  for (auto& [number, calls] : groups) {
    Capture* const capture = capture_numbered(*context, number);
    if (capture == nullptr) continue;
    for (const CapturedCall& call : calls) Place{capture, call.lane}.count_work();
    capture->graph->steps.emplace_back(
        [group = std::move(calls)](Locked& later, const LaunchPlaces& places) {
          launch_group(later, places, group);
        });
  }
}

// clang-format off
RANKTAPE_CUDA_TWINS(cudaStreamBeginCapture, _ptsz, (cudaStream_t handle, cudaStreamCaptureMode mode),
    begin(context, stream_of.to_ask(context, handle), mode))
RANKTAPE_CUDA_TWINS(cudaStreamEndCapture, _ptsz, (cudaStream_t handle, cudaGraph_t* graph),
    end(context, *stream_of.to_ask(context, handle), graph))
RANKTAPE_CUDA_ENTRY(cudaThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode* mode),
    require(mode != nullptr);
    std::swap(*mode, threads_mode))
RANKTAPE_CUDA_TWINS(cudaStreamIsCapturing, _ptsz, (cudaStream_t handle, cudaStreamCaptureStatus* status),
    give_status(context, *stream_of.to_ask(context, handle), status))

// I1: only CUDA 12's second version lacks the edges.
#define CAPTURE_INFO(name, edges, ...)                                                   \
  RANKTAPE_CUDA_TWINS(name, _ptsz,                                                       \
      (cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* number, \
       cudaGraph_t* graph, const void** dependencies, __VA_ARGS__),                      \
      give_info(context, *stream_of.to_ask(context, handle),                             \
                {status, number, graph, dependencies, edges, count}))
CAPTURE_INFO(cudaStreamGetCaptureInfo, edges, const void** edges, size_t* count)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v2, nullptr, size_t* count)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v3, edges, const void** edges, size_t* count)
// clang-format on

}  // namespace ranktape::ordering

cudaError_t ranktape::check_captures() {
  if (!ordering::Context::is_capturing()) return cudaSuccess;
  return ordering::run_cuda_entry(ordering::require_unsafe_calls_allowed);
}
