// The C API's functions for fingerprints.
#include <algorithm>
#include <cstdlib>

#include "kernels/fingerprint.hpp"
#include "runtime/record/adapter_api_support.hpp"
#include "runtime/record/fingerprint_devices.hpp"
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

// As a tensor whose storage was freed. To read it would end the job.
bool lacks_memory(const ranktape_region& region) {
  return region.address == nullptr && region.bytes > 0;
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
  if (!index || std::ranges::any_of(regions, lacks_memory)) return;
  if (sample.device == RANKTAPE_ON_HOST || are_gpus_virtual()) {
    take_on_host(*index, regions);
  } else {
    take_on_device(*index, sample.device, sample.stream, regions);
  }
}

bool enable() {
  if (are_wanted() && !are_gpus_virtual()) enable_devices();
  return are_wanted();
}

}  // namespace
}  // namespace ranktape::fingerprints

using namespace ranktape;

bool ranktape_enable_fingerprints(void) { return adapter_api::if_active(fingerprints::enable); }

void ranktape_fingerprint(const ranktape_sample* sample, const ranktape_region* regions,
                          size_t region_count) {
  adapter_api::if_active([&] {
    if (sample == nullptr || !fingerprints::are_wanted()) return;
    fingerprints::take(*sample, adapter_api::span_of(regions, region_count));
  });
}
