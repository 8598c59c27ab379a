// Stand-ins for the CUDA runtime and NCCL that do what a test tells them to, and compute nothing.
//
// A call that the recorder never makes itself is printed with its arguments, so that a run with
// the recorder can be held against one without.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>

extern "C" {

// Events that are recorded while the device is held are not ready until it is let go.
void mock_hold_device(bool is_held);
void mock_await_query();  // returns once another cudaEventQuery has begun
int mock_events_created();
int mock_events_recorded();

// Finishes whatever non-blocking communicators have in progress, with this ncclResult_t.
void mock_finish_in_progress(int result);
void mock_reuse_latest_handle();  // for the next communicator
}

namespace ranktape::mock {

// The mock tells kinds of memory by address.
inline void* const kDevice = reinterpret_cast<void*>(0xd000);
inline void* const kPinned = reinterpret_cast<void*>(0xa000);
inline void* const kPageable = reinterpret_cast<void*>(0xb000);
inline void* const kIndescribable = reinterpret_cast<void*>(0xe000);

// A call whose first argument is this fails.
inline constexpr unsigned kRefused = 0xbad;

inline void print_call(const char* name, std::initializer_list<unsigned> arguments, int count) {
  std::printf("%s", name);
  for (const unsigned argument : arguments) {
    if (count-- > 0) std::printf(" %x", argument);
  }
  std::printf("\n");
}

}  // namespace ranktape::mock

// Defines a function of `count` integers or pointers, which prints their low halves and then
// answers `result`.
#define RANKTAPE_MOCK(name, count, result)                                                    \
  extern "C" int name(unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, \
                      unsigned g, unsigned h, unsigned i, unsigned j, unsigned k) {           \
    ranktape::mock::print_call(#name, {a, b, c, d, e, f, g, h, i, j, k}, count);              \
    return result;                                                                            \
  }
