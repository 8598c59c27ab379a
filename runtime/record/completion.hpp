// Writes Complete when a call has finished on the device (I10).
//
// A CUDA event of the recorder's own follows each launch in its stream, and one background thread
// polls those events. The job's threads never query them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/record/communicators.hpp"
#include "runtime/record/streams.hpp"

namespace ranktape::hooks {

// The calls that one group makes on one communicator and stream.
struct Launch {
  std::shared_ptr<Communicator> comm;
  std::shared_ptr<Stream> stream;
  std::uint32_t aborts = 0;  // the communicator's count when they were made
  std::vector<EventIndex> calls;
  Issue issue;
};

inline constexpr const char* kStaticRuntime =
    "CUDA calls, as the program has no shared CUDA runtime (link it with `nvcc -cudart shared`)";

namespace completion {

inline constexpr const char* kUnwatched = "a call whose completion could not be watched";

// The launch must be in its stream by now (C1), and this the thread that made it (S2).
void watch(Launch launch);

// Returns once all that has finished by now is on the tape. It never waits for the device.
void catch_up();

// Catches up, and then lets go of the device's events.
void forget_device(int device);

}  // namespace completion
}  // namespace ranktape::hooks
