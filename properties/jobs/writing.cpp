#include "properties/jobs/writing.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "properties/jobs/dumps.hpp"
#include "properties/jobs/recording.hpp"
#include "traces/folder_writer.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape::jobs {

std::vector<Truth> write_scenario(const Scenario& scenario, const std::filesystem::path& folder) {
  const bool is_silent =
      std::any_of(scenario.faults.begin(), scenario.faults.end(),
                  [](Fault each) { return each.kind == FaultKind::rank_silent; });
  if (is_silent || !scenario.damage.empty()) {
    const Generated generated = generate(scenario);
    is_silent ? write_dumps(generated.trace, folder) : write_trace(generated.trace, folder);
    return generated.truths;
  }
  ProgressMeter meter("generating", scenario.job.ranks(), "ranks");
  Catalog catalog;
  Recording recording(scenario, catalog);
  FolderWriter writer(folder, catalog);
  writer.add(recording.launcher());
  for (std::int32_t rank = 0; rank < scenario.job.ranks(); ++rank) {
    Tape tape = recording.label_of(rank);
    tape.events = recording.events_of(rank);
    writer.add(tape);
    meter.advance();
  }
  writer.keep();
  return recording.truths();
}

std::string render_truths(const Scenario& scenario, const std::vector<Truth>& truths) {
  using Json = nlohmann::ordered_json;
  Json faults = Json::array();
  for (const Truth& truth : truths) {
    faults.push_back({{"fault", name_of(truth.kind)},
                      {"ranks", truth.ranks},
                      {"is_tie", truth.is_tie},
                      {"step", truth.step},
                      {"line", truth.line != 0 ? Json(truth.line) : Json()},
                      {"collective", truth.collective ? Json(*truth.collective) : Json()}});
  }
  std::ostringstream description;
  description << scenario;
  const bool has_culprits = !truths.empty() && !truths.front().is_tie;
  return Json{{"fault", truths.empty() ? Json() : Json(name_of(truths.front().kind))},
              {"culprits", has_culprits ? truths.front().ranks : Ranks{}},
              {"faults", faults},
              {"ranks", scenario.job.ranks()},
              {"scenario", description.str()}}
             .dump() +
         "\n";
}

}  // namespace ranktape::jobs
