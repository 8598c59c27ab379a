#include "properties/jobs/scenarios.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "properties/jobs/faults.hpp"
#include "sim/random.hpp"

namespace ranktape::jobs {
namespace {

// An all_to_all's tape grows with its group.
constexpr int kExpertsMax = 8;

// A job's cost grows with its ranks, and most of the checker's faults show with a few.
void draw_mesh(Random& random, int ranks_max, Blueprint& job) {
  const std::uint64_t rarity = random.below(10'000);
  const bool is_large = rarity < 100;
  const int ceiling = std::clamp(rarity == 0 ? kRanksMax >> random.below(6)
                                 : is_large  ? 64
                                             : 12,
                                 2, std::max(ranks_max, 2));
  const std::array dimensions{&job.data, &job.data, &job.experts, &job.tensor, &job.pipeline};
  job.data = 1;
  const auto grow = [&](int factor) {
    int* dimension = dimensions[random.below(dimensions.size())];
    if (dimension == &job.experts && job.experts * factor > kExpertsMax) dimension = &job.data;
    if (job.ranks() * factor <= ceiling) *dimension *= factor;
  };
  grow(std::min(random.among({2, 3, 3, 4, 5}), ceiling));
  while (is_large ? 2 * job.ranks() <= ceiling : random.below(3) == 0) {
    grow(random.below(4) == 0 ? 3 : 2);
  }
}

}  // namespace

Blueprint draw_job(std::uint64_t seed, int ranks_max) {
  Random random(hash_of(seed, 'j'));
  const auto one_in = [&](std::uint64_t count) { return random.below(count) == 0; };
  Blueprint job{.client = random.among({Client::pytorch_on_nccl, Client::pytorch_on_nccl,
                                        Client::pytorch_on_gloo, Client::native}),
                .is_unstructured = one_in(4)};
  draw_mesh(random, ranks_max, job);
  job.steps = random.among({1, 1, 1, 2, 2, 3, 4});
  job.layers = random.among({1, 1, 1, 2, 3});
  job.microbatches = job.pipeline > 1 ? random.among({1, 2, 3}) : random.among({1, 1, 1, 2});
  job.steps_per_sync = random.among({1, 1, 2, 100});
  job.is_sharded = one_in(3);
  job.has_buffers = one_in(3);
  job.has_ring = one_in(6);
  job.has_data_group = one_in(3);
  job.overlaps_metrics = one_in(3);
  job.splits_communicators = one_in(3);
  job.seed = random.next();
  job.numbering = one_in(2) ? 0 : random.next();
  return job;
}

void add_fault(Scenario& scenario, std::uint64_t seed, std::optional<FaultKind> kind) {
  Random random(hash_of(seed, 'f', scenario.faults.size()));
  const Fault fault{kind.value_or(static_cast<FaultKind>(random.below(kFaultKinds))),
                    random.next()};
  make_room(scenario.job, fault.kind);
  scenario.faults.push_back(fault);
}

void add_damage(Scenario& scenario, std::uint64_t seed) {
  Random random(hash_of(seed, 'd', scenario.damage.size()));
  scenario.damage.push_back({static_cast<DamageKind>(random.below(kDamageKinds)), random.next()});
}

Scenario draw_scenario(std::uint64_t seed, int ranks_max) {
  Random random(hash_of(seed, 's'));
  Scenario scenario{draw_job(seed, ranks_max)};
  for (int left = random.among({0, 1, 1, 1, 1, 2}); left > 0; --left) add_fault(scenario, seed);
  for (int left = random.among({0, 0, 0, 0, 0, 0, 1, 1, 2}); left > 0; --left) {
    add_damage(scenario, seed);
  }
  return scenario;
}

std::vector<Scenario> simplifications_of(const Scenario& scenario) {
  std::vector<Scenario> all;
  const auto offer = [&](const auto& change) {
    Scenario simpler = scenario;
    change(simpler);
    if (simpler != scenario && simpler.job.ranks() > 1) all.push_back(std::move(simpler));
  };
  for (std::ptrdiff_t at = 0; at < std::ssize(scenario.damage); ++at) {
    offer([&](Scenario& each) { each.damage.erase(each.damage.begin() + at); });
  }
  for (std::ptrdiff_t at = 0; at < std::ssize(scenario.faults); ++at) {
    offer([&](Scenario& each) { each.faults.erase(each.faults.begin() + at); });
  }
  for (const auto number : {&Blueprint::pipeline, &Blueprint::tensor, &Blueprint::experts,
                            &Blueprint::data, &Blueprint::steps, &Blueprint::layers,
                            &Blueprint::microbatches, &Blueprint::steps_per_sync}) {
    const int now = scenario.job.*number;
    for (const int less : {1, now / 2, now - 1}) {
      offer([&](Scenario& each) { each.job.*number = std::max(less, 1); });
    }
  }
  for (const auto flag : {&Blueprint::is_sharded, &Blueprint::has_buffers, &Blueprint::has_ring,
                          &Blueprint::has_data_group, &Blueprint::overlaps_metrics,
                          &Blueprint::splits_communicators}) {
    offer([&](Scenario& each) { each.job.*flag = false; });
  }
  offer([](Scenario& each) { each.job.numbering = 0; });
  return all;
}

}  // namespace ranktape::jobs
