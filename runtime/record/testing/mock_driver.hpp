// A stand-in for CUDA's driver that runs the fingerprint kernels on the host, later than they were
// launched. It prints each call that may block, and aborts on any that a real driver would refuse.
//
// With MOCK_FAILS="NAME N", the Nth call of that function fails.
#pragma once

extern "C" {

// Kernels run a few milliseconds after their launch, or after the stream is let go.
void mock_hold_stream(void* stream, bool is_held);
void mock_await_stream(void* stream);  // not for a held stream
void mock_capture_stream(void* stream, bool is_capturing);

int mock_launches();
// Whether the calling thread has the context and the capture mode that it began with.
bool mock_is_thread_as_it_was();
}
