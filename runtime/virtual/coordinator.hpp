// Owns the machine that a job's virtual GPUs run on. It lives in the launcher.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/schedule.hpp"

namespace ranktape {

inline constexpr const char* kEagerWaitLimit =
    "virtual GPUs compute on the host, so a rank had to wait for a collective where a real GPU "
    "would have let it run ahead, and that collective needs a call that the rank has yet to make";

// A thread waits to compute, where a GPU's host would not.
struct EagerWait {
  std::uint32_t pid = 0;
  std::uint64_t serial = 0;  // among its process's waits

  bool operator==(const EagerWait&) const = default;
};

struct BlockedCall {
  std::string name;
  std::uint32_t pid = 0;
  std::int32_t device = 0;
};

struct CoordinatorStatus {
  // The machine holds a mismatch or a certain deadlock, or work waits for a process that is gone.
  // The tapes show why.
  bool is_faulty = false;
  bool has_conflict = false;  // a mismatch or a deadlock is why
  // Set when the job is stuck only because virtual GPUs compute eagerly: a sentence for the user.
  std::optional<std::string> simulator_limit;
  // In hostile mode, the G12 call that a certain deadlock goes through. The tapes may not hold it.
  std::optional<BlockedCall> blocked_call;
  // Of every stream's calls and their results. It holds no address, time, poll or process id.
  std::uint64_t digest = 0;
  // Whether a timeout, and not the seed, decided the answer to a poll.
  bool wall_time_decided = false;
  std::vector<EagerWait> eager_waits;
};

// Serves ranks on a thread of its own, from construction to destruction.
class Coordinator {
 public:
  // Listens on a Unix socket, which the caller places in a private folder.
  // Throws std::system_error if it cannot. Of the schedule, it follows the seed and the rules.
  Coordinator(const std::filesystem::path& socket, const Schedule& schedule);
  ~Coordinator();
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  // Thread-safe. It accounts for all that ranks had sent before the call.
  CoordinatorStatus status() const;

  // For a job that is stuck in eager waits. It lets them go, and from then on finishes no call. So
  // the hosts run on, with void values that they can never read, to where a GPU's host would block.
  void look_ahead();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ranktape
