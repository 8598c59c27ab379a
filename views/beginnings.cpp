#include "views/beginnings.hpp"

#include <algorithm>

#include "check/words.hpp"

namespace ranktape {

std::optional<EventIndex> beginning_on(const History& history, const Finding& finding) {
  const auto found = finding.beginnings.find(history.tape().id);
  return found == finding.beginnings.end() ? std::nullopt : std::optional(found->second);
}

std::vector<const Finding*> findings_in(const Evidence& evidence, const Report& report) {
  std::vector<const Finding*> findings;
  for (const Finding& finding : report.findings) {
    if (std::any_of(evidence.histories.begin(), evidence.histories.end(),
                    [&](const History& history) { return beginning_on(history, finding); })) {
      findings.push_back(&finding);
    }
  }
  return findings;
}

Ranks culprits_in(const Evidence& evidence, const Report& report) {
  Ranks ranks;
  for (const Finding* finding : findings_in(evidence, report)) {
    ranks.insert(ranks.end(), finding->culprits.begin(), finding->culprits.end());
  }
  return sorted(std::move(ranks));
}

Ref<Stack> last_stack(const History& history) {
  if (history.exception) return history.at(*history.exception).as<Exception>()->stack;
  if (history.exit_call) return history.at(*history.exit_call).as<ExitCalled>()->stack;
  if (history.exit_status) return {};
  if (!history.sightings.empty()) {
    const Sighting& last = *history.sightings.back()->as<Sighting>();
    if (last.activity == Activity::crashing) return last.stack;
  }
  const Sighting* seen =
      history.sighting_at(history.stop != nullptr ? history.stop_us : ~std::uint64_t{0});
  return seen != nullptr ? seen->stack : Ref<Stack>{};
}

}  // namespace ranktape
