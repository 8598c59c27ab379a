#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "check/render.hpp"

namespace ranktape {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Finding& finding) {
  std::vector<std::string> notes;
  if (!finding.context.empty()) notes.push_back(finding.context);
  for (const Fact& fact : finding.facts) notes.push_back(fact.sentence);
  notes.insert(notes.end(), finding.notes.begin(), finding.notes.end());
  std::vector<std::string> help;
  help.reserve(finding.help.size());
  for (const Help& each : finding.help) help.push_back(each.text);
  Json sites = Json::array();
  for (const Site& site : finding.sites) {
    sites.push_back({{"ranks", site.ranks},
                     {"file", site.file},
                     {"line", site.line},
                     {"source", site.source},
                     {"label", site.label}});
  }
  return {{"code", finding.code},
          {"severity", finding.severity == Severity::error ? "error" : "warning"},
          {"evidence", finding.schedule ? "possible" : "observed"},
          {"message", finding.message},
          {"notes", notes},
          {"help", help},
          {"culprits", finding.culprits},
          {"sites", sites},
          {"schedule", finding.schedule ? Json(*finding.schedule) : Json()}};
}

const char* name_of(Verdict verdict) {
  if (verdict == Verdict::inconclusive) return "inconclusive";
  return verdict == Verdict::faulty ? "faulty" : "clean";
}

}  // namespace

std::string render_json(const Report& report) {
  Json json{{"schema", 1},
            {"verdict", name_of(report.verdict)},
            {"ranks", report.ranks},
            {"ranks_recorded", report.ranks_recorded},
            {"calls", report.calls},
            {"samples_compared", report.samples_compared},
            {"virtual_gpus", report.is_virtual},
            {"findings", Json::array()},
            {"unknowns", report.unknowns},
            {"notices", report.notices}};
  for (const Finding& finding : report.findings) json["findings"].push_back(to_json(finding));
  if (report.replay) {
    json["on"] = report.replay->back_end;
    json["schedules"] = report.replay->schedules;
    const std::optional<std::uint64_t>& digest = report.replay->digest;
    json["digest"] = digest ? Json(fmt::format("{:016x}", *digest)) : Json();
    json["replay_notes"] = report.replay->notes;
  }
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace ranktape
