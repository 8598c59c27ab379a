// What torchrun, mpirun or srun has told this process.
#pragma once

#include <cstdint>
#include <string>

namespace ranktape::gpu {

// Without a launcher, it is task 0 of 1.
struct Post {
  std::uint32_t task = 0;
  std::uint32_t tasks = 1;
  // Where task 0 listens for the others.
  std::string host;
  std::uint16_t port = 0;
};

// Only the task and their number, and only from mpirun or srun: RANK is also set in the shells of
// many clusters. Throws GpuReplayUnavailable.
Post find_batch_task();

// `rendezvous` is HOST:PORT, or empty. Throws GpuReplayUnavailable.
Post find_post(const std::string& rendezvous);

}  // namespace ranktape::gpu
