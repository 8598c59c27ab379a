// What the rest of the virtual GPUs needs from their streams.
#pragma once

namespace ranktape {

inline constexpr int kEveryDevice = -1;

// Lets the device's deferred work finish, before memory that it may touch is unmapped. Pinned
// memory needs kEveryDevice. It returns at once when the process has nothing pending.
void wait_before_free(int device);

}  // namespace ranktape

extern "C" {

// The eager wait before the host computes in a stream's place. Stream 0 is the legacy stream of
// `device`. Returns 0 or a cudaError_t. It can block for long, so release the GIL.
__attribute__((visibility("default"))) int ranktape_virtual_wait_stream(int device, void* stream);

// The same, but once the job is stuck in such waits it returns cudaErrorNotReady. The caller then
// goes on with void values, only to find where a GPU's host would block.
__attribute__((visibility("default"))) int ranktape_virtual_wait_or_look_ahead(int device,
                                                                               void* stream);

// 0 if ranktape_virtual_wait_stream would return at once for every stream. It never blocks.
__attribute__((visibility("default"))) int ranktape_virtual_has_pending(void);
}
