// Waits that a GPU would not make, and that therefore have a limit: queries and drains.
//
// A query from a thread that issues work is answered the same in every run. After an NCCL call it
// says "not ready" a seeded number of times, unless the host has synchronised with the device since
// and so may know better. Then it waits for the work. It gives up when the work needs the thread to
// go on, or after a limit; only that last case lets wall time decide. The first query after each
// further call is refused too: PyTorch tidies its finished work then, and a "yes" would hide a
// race.
//
// A background thread gets the truth at once. It demands work only when that has grown old, so it
// neither hides a missing wait nor times out on work that nobody has needed yet.
#pragma once

#include "runtime/virtual/rank/context.hpp"

namespace ranktape::ordering {

// Draws the answers that follow an NCCL call of this rank in this stream.
void seed_queries(Locked& context, Stream& stream, std::int32_t rank);

bool query_stream(Locked& context, Stream& stream);
bool query_event(Locked& context, CudaEvent& event);

// Whether the event is reached, without demanding anything.
bool peek_event(Locked& context, const CudaEvent& event);

// Lets work that nobody waited for finish, so that the digest holds it in every run.
void drain(Locked& context, int device);
void drain_at_exit();

}  // namespace ranktape::ordering
