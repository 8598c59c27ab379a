// A generated job, as a few numbers. All else follows from them, so lowering them shrinks the job.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <vector>

namespace ranktape::jobs {

enum class Client : std::uint8_t { pytorch_on_nccl, pytorch_on_gloo, native };

// A correct job.
struct Blueprint {
  Client client = Client::pytorch_on_nccl;
  // Random calls on random groups and streams, in place of training. Only the mesh's size counts.
  bool is_unstructured = false;

  // The mesh, whose product is the number of ranks.
  int data = 2;
  int experts = 1;
  int tensor = 1;
  int pipeline = 1;

  int steps = 2;
  int layers = 1;
  int microbatches = 1;
  int steps_per_sync = 1;  // the host runs ahead of its GPU for so many
  int closing_calls = 1;

  bool is_sharded = false;  // FSDP, and not DDP
  bool has_buffers = false;
  bool has_ring = false;        // replicas pass a tensor round, as in ring attention
  bool has_data_group = false;  // even where the default group would do
  bool overlaps_metrics = false;
  bool splits_communicators = false;

  std::uint64_t seed = 0;       // picks sizes, unstructured calls, and how a stuck job is ended
  std::uint64_t numbering = 0;  // picks which rank plays which role; with 0, rank n plays role n

  int ranks() const { return data * experts * tensor * pipeline; }
  bool has_framework() const { return client != Client::native; }
  bool has_streams() const { return client != Client::pytorch_on_gloo; }
  bool operator==(const Blueprint&) const = default;
};

// One for each finding code, and two whose code depends on the calls around them.
enum class FaultKind : std::uint8_t {
  collective_mismatch,
  message_mismatch,
  unmatched_call,
  deadlock,
  buffer_race,
  group_mismatch,
  duplicate_device,
  parameter_order_mismatch,
  parameter_mismatch,
  parameter_stride_mismatch,
  model_changed,
  unused_parameters,
  replica_drift,
  input_scattered,
  rank_exception,
  same_error_on_all_ranks,
  rank_exited,
  rank_killed,
  rank_stalled,
  invalid_call,
  simulator_limit,
  skipped_call,
  extra_call,
  rank_silent,  // a kill, of which only dumps are left
};
// Of those that tapes show.
inline constexpr int kFaultKinds = static_cast<int>(FaultKind::extra_call) + 1;

struct Fault {
  FaultKind kind = FaultKind::collective_mismatch;
  std::uint64_t seed = 0;  // picks the ranks, the position and the variety

  bool operator==(const Fault&) const = default;
};

enum class DamageKind : std::uint8_t { lost_tape, cut_tail, dropped_beginning, lost_launcher };
inline constexpr int kDamageKinds = static_cast<int>(DamageKind::lost_launcher) + 1;

struct Damage {
  DamageKind kind = DamageKind::lost_tape;
  std::uint64_t seed = 0;  // picks the tape, and where it is cut

  bool operator==(const Damage&) const = default;
};

struct Scenario {
  Blueprint job;
  std::vector<Fault> faults;  // one that the job has no place for is left out
  std::vector<Damage> damage;

  bool operator==(const Scenario&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Scenario& scenario);

}  // namespace ranktape::jobs
