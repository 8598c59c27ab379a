// The C API's functions for fingerprints.
#include <cstdlib>

#include "kernels/fingerprint.hpp"
#include "runtime/record/adapter_api_support.hpp"
#include "traces/environment.hpp"

namespace ranktape::fingerprints {
namespace {

static_assert(RANKTAPE_SUBJECT_PARAMETERS == static_cast<int>(Subject::parameters) &&
              RANKTAPE_SUBJECT_GRADIENTS == static_cast<int>(Subject::gradients) &&
              RANKTAPE_SUBJECT_OPTIMIZER_STATE == static_cast<int>(Subject::optimizer_state));

bool is_set(const char* variable) { return !adapter_api::view_of(std::getenv(variable)).empty(); }

bool are_wanted() {
  static const bool answer = !is_set(environment::kNoFingerprints);
  return answer;
}

// The memory of virtual GPUs is the host's.
bool are_gpus_virtual() {
  static const bool answer = is_set(environment::kGpus);
  return answer;
}

void take_on_host(EventIndex sample, std::span<const ranktape_region> regions) {
  Fingerprints answer{.sample = sample};
  for (const ranktape_region& region : regions) {
    answer.values.push_back(kernels::fingerprint(region.address, region.bytes));
  }
  recorder::append(std::move(answer));
}

void take(const ranktape_sample& sample, std::span<const ranktape_region> regions) {
  const auto index = recorder::append(Sample{.model = sample.model,
                                             .group = sample.group,
                                             .subject = static_cast<Subject>(sample.subject),
                                             .tensors = {sample.names},
                                             .is_final = sample.is_final});
  if (!index) return;
  if (sample.device == RANKTAPE_ON_HOST || are_gpus_virtual()) take_on_host(*index, regions);
}

}  // namespace
}  // namespace ranktape::fingerprints

using namespace ranktape;

bool ranktape_enable_fingerprints(void) {
  return adapter_api::if_active([] { return fingerprints::are_wanted(); });
}

void ranktape_fingerprint(const ranktape_sample* sample, const ranktape_region* regions,
                          size_t region_count) {
  adapter_api::if_active([&] {
    if (sample == nullptr || !fingerprints::are_wanted()) return;
    fingerprints::take(*sample, adapter_api::span_of(regions, region_count));
  });
}
