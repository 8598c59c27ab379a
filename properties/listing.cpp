#include "properties/listing.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "check/check.hpp"
#include "check/render.hpp"
#include "properties/jobs/recording.hpp"
#include "properties/jobs/scenarios.hpp"
#include "traces/hash.hpp"

namespace ranktape::jobs {
namespace {

using Json = nlohmann::json;

constexpr int kProcessesMax = 6;

// In the order of their enumerations.
constexpr std::array kActs{"join",           "wrap",        "forward",       "backward_begin",
                           "backward_end",   "update",      "call",          "compute",
                           "wait",           "synchronize", "finish",        "change_model",
                           "miss_gradients", "change_rate", "scatter_input", "misuse_nccl",
                           "raise",          "exit",        "die",           "stall"};
constexpr std::array kTwists{"",
                             "other_members",
                             "shared_gpu",
                             "swapped_parameters",
                             "resized_parameter",
                             "transposed_parameter",
                             "miscounted",
                             "unawaited",
                             "about_device",
                             "about_layout",
                             "failing_status",
                             "segfault"};
static_assert(kActs.size() == static_cast<std::size_t>(Act::stall) + 1);
static_assert(kTwists.size() == static_cast<std::size_t>(Twist::segfault) + 1);

Json to_json(const Action& action) {
  const Signature& signature = action.signature;
  return {{"act", kActs.at(static_cast<std::size_t>(action.act))},
          {"twist", kTwists.at(static_cast<std::size_t>(action.twist))},
          {"line", action.line},
          {"axis", action.axis},
          {"function", name_of(signature.function)},
          {"dtype", name_of(signature.type)},
          {"reduction", name_of(signature.reduction)},
          {"peer", signature.peer},
          {"count", signature.count},
          {"buffer", action.buffer},
          {"is_frameworks", action.via != Via::none},
          {"is_async", action.is_async},
          {"is_batched", action.is_batched},
          {"ends_batch", action.ends_batch}};
}

Json listing_of(const Scenario& scenario, const Program& program, const PlantedFault& planted) {
  std::ostringstream description;
  description << scenario;
  Json listing{{"scenario", description.str()},
               {"layers", program.job.layers},
               {"splits_communicators", program.job.splits_communicators},
               {"faulty_ranks", planted.truth.ranks},
               {"report", Json::parse(render_json(check_trace(generate(scenario).trace)))}};
  for (const Axis& axis : program.axes) listing["axes"].push_back(axis.groups);
  for (int rank = 0; rank < program.job.ranks(); ++rank) {
    Json& actions = listing["actions"][rank];
    for (int phase = 0; phase < program.phases(); ++phase) {
      for (const Action& action : edited_actions(program, planted.edits, rank, phase)) {
        actions.push_back(to_json(action));
      }
    }
  }
  return listing;
}

}  // namespace

std::string draw_listing(std::uint64_t seed, std::optional<FaultKind> kind) {
  for (std::uint64_t attempt = 0;; ++attempt) {
    Scenario scenario{draw_job(hash_of(seed, attempt), kProcessesMax)};
    scenario.job.client = Client::pytorch_on_nccl;
    scenario.job.numbering = 0;  // so roles are ranks
    if (kind) add_fault(scenario, hash_of(seed, attempt), kind);
    const Program program(scenario.job);
    const auto planted = kind ? plant(program, scenario.faults.front()) : PlantedFault{};
    if (planted) return listing_of(scenario, program, *planted).dump();
  }
}

}  // namespace ranktape::jobs
