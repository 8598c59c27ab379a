// What each process of a replay does: the events of its tape that can be reissued.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "traces/job.hpp"

namespace ranktape::gpu {

// This process's place in an NCCL communicator.
struct Membership {
  std::int32_t device = 0;
  std::int32_t size = 0;  // 0 for a child that was never used
  std::int32_t rank = 0;
  std::size_t unique_id = 0;  // for a CommCreate: which of the job's ids it joins
  bool is_aborted = false;    // at some later step
};

// The calls that NCCL launches together (G1).
struct Launch {
  std::vector<std::size_t> calls;  // steps
  std::size_t end = 0;             // the step that launches them
};

// A Call is begun once its host has got to it, and then follows its stream. Any other step is done
// when it has returned.
enum class StepState : std::uint8_t { ahead, begun, started, done };

struct StepRef {
  std::size_t process = 0;
  std::size_t step = 0;

  auto operator<=>(const StepRef&) const = default;
};

// Devices are the recorded process's ordinals.
struct Script {
  const Worker* worker = nullptr;
  std::vector<const Event*> steps;  // in tape order; a Return stays, to order other threads
  std::vector<Launch> launches;     // by their ends
  std::map<CommId, Membership> comms;
  std::map<StreamId, StreamCreate> streams;
  std::vector<std::int32_t> devices;    // those that communicate, by rank
  std::vector<std::size_t> unique_ids;  // those that this process makes for all
  bool doubles_up = false;              // O3: a communicator has two ranks on one of its devices

  // These two are for a step that is a Call.
  const Call& call_at(std::size_t step) const { return std::get<Call>(steps[step]->body); }
  std::int32_t device_at(std::size_t step) const { return streams.at(call_at(step).stream).device; }

  std::optional<std::size_t> step_of(const Event& event) const;  // none if it is left out
  std::int32_t rank_at(std::size_t step) const;
  // "all_reduce of 4 float32 (sum), its call 3 on the tape's communicator 1"
  std::string describe(std::size_t step) const;
};

struct Scripts {
  std::vector<Script> processes;  // by rank; none for a worker that never used NCCL
  std::size_t unique_id_count = 0;
  int nccl_version_min = 0;
  bool is_complete = true;         // no tape has lost a call
  std::vector<std::string> notes;  // what was left out or changed
};

bool is_nccl_event(const Event& event);

// Throws GpuReplayUnavailable if the job lacks a rank's tape or has no use for NCCL.
Scripts write_scripts(const Job& job);

}  // namespace ranktape::gpu
