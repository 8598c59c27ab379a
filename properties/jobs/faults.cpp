// What each kind of fault is called, and what it needs of a job.
#include "properties/jobs/faults.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "check/words.hpp"
#include "properties/jobs/planter.hpp"

namespace ranktape::jobs {
namespace {

enum Need : std::uint8_t {
  kFramework = 1,
  kStreams = 2,
  kModel = 4,
  kDdp = 8,
  kSubgroup = 16,
  kMessages = 32,
  kNoSplits = 64,
  kOverlap = 128,
};
constexpr unsigned kWrapped = kFramework | kModel;

struct Kind {
  std::string_view name;
  unsigned needs;
  bool (*plant)(Planter&);
};

// In the order of FaultKind.
constexpr std::array<Kind, kFaultKinds + 1> kKinds{{
    {"collective-mismatch", 0, change_collective},
    {"message-mismatch", kMessages, change_message},
    {"unmatched-call", 0, leave_early},
    {"deadlock", kSubgroup, cross_calls},
    {"buffer-race", kStreams | kOverlap, drop_wait},
    {"group-mismatch", kFramework | kSubgroup | kNoSplits, change_members},
    {"duplicate-device", kStreams, share_gpu},
    {"parameter-order-mismatch", kWrapped, swap_parameters},
    {"parameter-mismatch", kWrapped, resize_parameter},
    {"parameter-stride-mismatch", kWrapped | kDdp, transpose_parameter},
    {"model-changed", kWrapped | kDdp, move_model},
    {"unused-parameters", kWrapped | kDdp, leave_layer_unused},
    {"replica-drift", kWrapped | kDdp, change_learning_rate},
    {"input-scattered", kFramework | kStreams, scatter_unbatched_input},
    {"rank-exception", kFramework, raise_on_one},
    {"same-error-on-all-ranks", kFramework, raise_on_all},
    {"rank-exited", 0, exit_with_failure},
    {"rank-killed", 0, kill_rank},
    {"rank-stalled", 0, stall_rank},
    {"invalid-call", kStreams, misuse_nccl},
    {"simulator-limit", kStreams, stall_simulator},
    {"skipped-call", 0, skip_call},
    {"extra-call", 0, add_barrier},
    {"rank-silent", kFramework | kStreams, kill_rank},
}};

const Kind& about(FaultKind kind) { return kKinds.at(static_cast<std::size_t>(kind)); }

bool has_what_it_needs(const Program& program, unsigned needs) {
  const Blueprint& job = program.job;
  const unsigned has = (job.has_framework() ? kFramework : 0) | (job.has_streams() ? kStreams : 0) |
                       (program.has_model() ? kModel : 0) | (job.is_sharded ? 0 : kDdp) |
                       (job.splits_communicators ? 0 : kNoSplits);
  // The planters themselves look for the rest.
  return (needs & ~(has | kSubgroup | kMessages | kOverlap)) == 0;
}

}  // namespace

Actions edited_actions(const Program& program, std::span<const Edit> edits, int role, int phase) {
  Actions actions = program.actions(role, phase);
  for (const Edit& edit : edits) {
    if (edit.phase == phase && std::binary_search(edit.roles.begin(), edit.roles.end(), role)) {
      edit.apply(actions);
    }
  }
  return actions;
}

std::string_view name_of(FaultKind kind) { return about(kind).name; }

FaultKind fault_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Kind& kind : kKinds) {
    if (kind.name == name) return static_cast<FaultKind>(names.size());
    names.emplace_back(kind.name);
  }
  throw std::invalid_argument("no generated job can have a fault called \"" + std::string(name) +
                              "\"; there are " + join_words(names));
}

std::vector<std::string_view> codes_of(FaultKind kind) {
  if (kind != FaultKind::skipped_call && kind != FaultKind::extra_call) return {name_of(kind)};
  return {name_of(FaultKind::collective_mismatch), name_of(FaultKind::message_mismatch),
          name_of(FaultKind::unmatched_call), name_of(FaultKind::deadlock)};
}

void make_room(Blueprint& job, FaultKind kind) {
  const auto needs = [&](Need need) { return (about(kind).needs & need) != 0; };
  if ((needs(kFramework) && !job.has_framework()) || (needs(kStreams) && !job.has_streams())) {
    job.client = Client::pytorch_on_nccl;
  }
  if (needs(kModel)) job.is_unstructured = false;
  if (job.data == 1 && (needs(kModel) || needs(kSubgroup) || needs(kMessages))) {
    std::swap(job.data, job.experts > 1 ? job.experts : job.tensor > 1 ? job.tensor : job.pipeline);
  }
  job.is_sharded &= !needs(kDdp);
  job.splits_communicators &= !needs(kNoSplits);
  job.has_data_group |= needs(kSubgroup);
  job.has_ring |= needs(kMessages) && job.pipeline == 1;
  job.overlaps_metrics |= needs(kOverlap);
  // Gloo's asynchronous calls do not hold each other up.
  if (kind == FaultKind::deadlock && !job.has_streams()) job.overlaps_metrics = false;
}

std::optional<PlantedFault> plant(const Program& program, const Fault& fault, int number) {
  if (program.job.steps == 0 || !has_what_it_needs(program, about(fault.kind).needs)) {
    return std::nullopt;
  }
  constexpr int kTries = 8;  // of a role and a step
  for (int attempt = 0; attempt < kTries; ++attempt) {
    Planter planter(program, hash_of(fault.seed, attempt), number);
    if (!about(fault.kind).plant(planter)) continue;
    planter.planted.truth.kind = fault.kind;
    return std::move(planter.planted);
  }
  return std::nullopt;
}

}  // namespace ranktape::jobs
