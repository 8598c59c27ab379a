// Putting things into streams, and waiting for them. All of it throws CudaFailure or Disconnected.
#pragma once

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Returns the stream's number, for an event of the calling thread that adds work to it.
StreamId begin_issue(Locked& context, Stream& stream);

// Does work that has nothing to wait for. It lets go of the lock, since that may take long.
void run_now(Locked& context, const std::function<void()>& work);
// Does the task now if the stream is clear, and otherwise in its turn.
void run_in_order(Locked& context, Stream& stream, WorkKind kind, Task task);

void record_event(Locked& context, CudaEvent& event, Stream& stream);
void make_stream_wait(Locked& context, Stream& stream, CudaEvent& event);

// S4
void synchronize_stream(Locked& context, Stream& stream);
void synchronize_event(Locked& context, CudaEvent& event);
void synchronize_device(Locked& context, int device);

// Waits until the host may act in the stream's place. No GPU makes a host wait so. False if it
// was let go to look ahead.
bool wait_eagerly(Locked& context, Stream& stream, bool may_look_ahead = false);
void wait_eagerly_for_device(Locked& context, int device);

// G12: in hostile mode, `call` waits for the device's earlier work.
void wait_if_hostile(Locked& context, int device, const char* call);

// These two may be captured, and run without anyone having to wait for them.

// In hostile mode, the stream must be the current device's, and the kernel's first launch there
// waits for the device, unless modules load eagerly (G12).
void launch_kernel(Locked& context, Stream& stream, const void* kernel, Task twin);
// S7. The function runs on a thread of its own.
void launch_host_function(Locked& context, Stream& stream, std::function<void()> function);

}  // namespace ranktape::ordering
