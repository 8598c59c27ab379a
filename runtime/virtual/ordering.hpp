// What the rest of the virtual GPUs needs from their streams.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <functional>

namespace ranktape {

// These take the context's lock.

// G12: waits for the device's earlier work, if the rules say that a free does.
void wait_before_free(int device);
// G12: `call` waits so in hostile mode only.
cudaError_t wait_if_hostile(int device, const char* call);
// S8: fails if a capture forbids this thread to allocate or free.
cudaError_t check_captures();
// Frees a block of the stream-ordered allocator, which waits for nothing. False for other memory.
bool free_if_from_pool(void* pointer);
// Runs `unmap` once no work that was issued so far can touch its memory. It does not wait.
void unmap_after_work(std::size_t bytes, std::function<void()> unmap);

}  // namespace ranktape

extern "C" {

// The eager wait before the host computes in a stream's place. Stream 0 is the legacy stream of
// `device`. Returns 0 or a cudaError_t, as for a stream that is being captured. It can block for
// long, so release the GIL.
__attribute__((visibility("default"))) int ranktape_virtual_wait_stream(int device, void* stream);

// The same, but once the job is stuck in such waits it returns cudaErrorNotReady. The caller then
// goes on with void values, only to find where a GPU's host would block.
__attribute__((visibility("default"))) int ranktape_virtual_wait_or_look_ahead(int device,
                                                                               void* stream);

// 0 if ranktape_virtual_wait_stream would return at once for every stream. It never blocks.
__attribute__((visibility("default"))) int ranktape_virtual_has_pending(void);
}
