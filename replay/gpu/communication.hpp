// Reissues a process's NCCL calls.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "replay/gpu/payloads.hpp"

namespace ranktape::gpu {

// G1: each thread has its own.
struct OpenGroup {
  std::uint32_t depth = 0;
  std::set<CommId> comms;
  std::vector<std::size_t> calls;  // steps
};

class Communication {
 public:
  Communication(const Libraries& api, const Script& script, const Devices& devices,
                const Payloads& payloads, const Board& board);

  void reissue(const CommCreate& made);
  void reissue(const CommSplit& split);
  void reissue(const CommShrink& shrink);
  void reissue(const CommEnd& end);

  void start_group(OpenGroup& group) const;
  void end_group(OpenGroup& group);
  void call(std::size_t step, OpenGroup& group);

  // C4: stops the kernels of every live communicator. Nothing may be reissued afterwards.
  void abort_all();

 private:
  struct Communicator {
    ncclComm_t handle = nullptr;       // C2: NCCL may write it later, from another thread
    std::atomic<bool> is_busy{false};  // C1: its latest call may still be in progress
    std::atomic<bool> is_freed{false};
    cudaEvent_t launched = nullptr;  // follows its latest launch, if it is going to be aborted
    std::mutex launching;            // G8
  };

  ncclComm_t ready(CommId id);
  void wait_for_work(CommId id);
  void issue(const Call& call, Payloads::Pointers data, ncclComm_t comm) const;
  void after_launch(OpenGroup& group);

  const Libraries& api_;
  const Script& script_;
  const Devices& devices_;
  const Payloads& payloads_;
  const Board& board_;
  std::map<CommId, Communicator> comms_;  // complete from the start, so threads share it freely
};

}  // namespace ranktape::gpu
