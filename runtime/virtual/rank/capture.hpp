// Stream capture (C7, S8): it turns a stream's work into a graph's steps, forbids what a real one
// forbids, and is spoilt as a real one is. Failures throw CudaFailure.
#pragma once

#include <functional>

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// These three spoil the captures that were the cause.

// Before anything is added to the stream.
void require_usable(Context& context, const Stream& stream);
// Before the host waits for the stream, or asks about it.
void require_uncaptured(Context& context, const Stream& stream);
// Before a call that allocates, frees, queries or synchronises.
void require_unsafe_calls_allowed(Locked& context);

// Before the host waits for the event, or asks about it.
void require_uncaptured(Context& context, const CudaEvent& event);

bool is_captured(Context& context, const Stream& stream);

// Calls `issue` now or, if the stream is being captured, at each launch of its graph.
using IssueWork = std::function<void(Locked&, Stream&)>;
void issue_or_capture(Locked& context, Stream& stream, IssueWork issue);

// The same for events, which within a capture fork and join its streams, unless they are external.
void record_or_capture(Locked& context, const std::shared_ptr<CudaEvent>& event, Stream& stream,
                       bool is_external);
void wait_or_capture(Locked& context, const std::shared_ptr<Stream>& stream,
                     const std::shared_ptr<CudaEvent>& event, bool is_external);

// G2: NCCL's calls enter their graphs at the end of their group, unless it fails (G7).
void capture_call(Locked& context, const Stream& stream, CapturedCall call);
void end_captured_group(Locked& context, bool launches);

}  // namespace ranktape::ordering
