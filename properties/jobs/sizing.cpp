#include "properties/jobs/sizing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "check/words.hpp"
#include "properties/jobs/faults.hpp"
#include "properties/jobs/scenarios.hpp"
#include "sim/random.hpp"

namespace ranktape::jobs {
namespace {

// A group of two has no majority.
constexpr int kGroupMin = 3;

// There is no pipeline, since its stages make different numbers of calls.
Blueprint shape_for(const Order& order) {
  Blueprint job = draw_job(order.seed);
  job.client = order.client;
  job.is_unstructured = false;
  job.data = order.ranks;
  job.experts = job.tensor = job.pipeline = 1;
  job.numbering = 0;
  Random random(hash_of(order.seed, 'm'));
  for (int* dimension : {&job.tensor, &job.experts}) {
    const int size = random.among({1, 1, 3, 4, 8});
    if (job.data % size != 0 || job.data / size < kGroupMin) continue;
    *dimension = size;
    job.data /= size;
  }
  return job;
}

Blueprint plainest(const Blueprint& job) {
  return {.client = job.client, .data = job.ranks(), .seed = job.seed};
}

// Takes as many steps as fit, and fills up with barriers. Returns whether one step fits.
bool fit(Blueprint& job, int calls) {
  job.steps = 1;
  const Program program(job);
  const auto calls_in = [&](int phase) {
    const Actions actions = program.actions(0, phase);
    return static_cast<int>(std::count_if(
        actions.begin(), actions.end(), [](const Action& each) { return each.act == Act::call; }));
  };
  const int left = calls - calls_in(0);
  if (left < calls_in(1)) return false;
  // A closing barrier stays, if there is room: some faults surface only there.
  job.steps = std::max((left - 1) / calls_in(1), 1);
  job.closing_calls = left - job.steps * calls_in(1);
  return true;
}

std::optional<Fault> place_for(const Blueprint& job, FaultKind kind, std::uint64_t seed) {
  constexpr int kTries = 16;
  const Program program(job);
  std::optional<Fault> tie;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Fault fault{kind, hash_of(seed, 'f', attempt)};
    const std::optional<PlantedFault> planted = plant(program, fault);
    if (planted && !planted->truth.is_tie) return fault;
    if (planted && !tie) tie = fault;
  }
  return tie;
}

}  // namespace

Scenario scenario_for(const Order& order) {
  const Blueprint shape = shape_for(order);
  for (Blueprint job : {shape, plainest(shape)}) {
    if (order.fault) make_room(job, *order.fault);
    if (job.client != order.client) {
      throw std::invalid_argument(
          fmt::format("{} cannot happen to this client", name_of(order.fault.value())));
    }
    if (!fit(job, order.calls)) continue;
    if (!order.fault) return {job};
    if (const auto fault = place_for(job, *order.fault, order.seed)) return {job, {*fault}};
  }
  if (order.fault) {
    throw std::invalid_argument(fmt::format("a job of {} a rank is too short for {}",
                                            count_of(order.calls, "call"), name_of(*order.fault)));
  }
  Blueprint barriers = plainest(shape);
  barriers.is_unstructured = true;
  barriers.steps = 0;
  barriers.closing_calls = order.calls;
  return {barriers};
}

}  // namespace ranktape::jobs
