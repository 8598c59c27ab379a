#include "properties/jobs/blueprint.hpp"

#include <fmt/format.h>

#include <array>
#include <ostream>
#include <utility>

#include "properties/jobs/faults.hpp"

namespace ranktape::jobs {

std::ostream& operator<<(std::ostream& out, const Scenario& scenario) {
  constexpr std::array kClients{"PyTorch on NCCL", "PyTorch on gloo", "native"};
  constexpr std::array kDamage{"lost tape", "cut tail", "dropped beginning", "lost launcher"};
  const Blueprint& job = scenario.job;
  out << fmt::format(
      "{}: data {} x experts {} x tensor {} x pipeline {}, steps {}, layers {}, microbatches {}, "
      "sync every {}, seed {}, numbering {}",
      kClients.at(static_cast<std::size_t>(job.client)), job.data, job.experts, job.tensor,
      job.pipeline, job.steps, job.layers, job.microbatches, job.steps_per_sync, job.seed,
      job.numbering);
  for (const auto& [is_set, name] : {std::pair(job.is_unstructured, "unstructured"),
                                     {job.is_sharded, "sharded"},
                                     {job.has_buffers, "buffers"},
                                     {job.has_ring, "ring"},
                                     {job.has_data_group, "data group"},
                                     {job.overlaps_metrics, "overlapped metrics"},
                                     {job.splits_communicators, "splits"}}) {
    if (is_set) out << ", " << name;
  }
  for (const Fault& fault : scenario.faults) {
    out << fmt::format("; {} (seed {})", name_of(fault.kind), fault.seed);
  }
  for (const Damage& damage : scenario.damage) {
    out << fmt::format("; {} (seed {})", kDamage.at(static_cast<std::size_t>(damage.kind)),
                       damage.seed);
  }
  return out;
}

}  // namespace ranktape::jobs
