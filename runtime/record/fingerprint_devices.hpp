// Fingerprints on real GPUs: when their kernels are loaded, and how their results reach the tape.
//
// Loading can deadlock against an NCCL kernel that awaits a peer (G12). So it happens just before a
// device's first communicator, or at the first sample of a process that has none, or never.
#pragma once

#include <span>

#include "runtime/record/adapter_api.h"
#include "traces/events.hpp"

namespace ranktape::fingerprints {

// Holds in forked children too.
void enable_devices();

// `device` is -1 if it is not known.
void before_communicator(int device);
void before_reset(int device);

// Fingerprints follows later, unless the sample is skipped or the device's fingerprints are off.
void take_on_device(EventIndex sample, int device, void* stream,
                    std::span<const ranktape_region> regions);

// Waits a while for the results of the samples taken so far. Async-signal-safe.
void await_results() noexcept;

}  // namespace ranktape::fingerprints
