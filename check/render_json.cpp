#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "check/diff.hpp"
#include "check/render.hpp"

namespace ranktape {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const std::vector<Site>& all) {
  Json sites = Json::array();
  for (const Site& site : all) {
    sites.push_back({{"ranks", site.ranks},
                     {"file", site.file},
                     {"line", site.line},
                     {"source", site.source},
                     {"label", site.label}});
    if (!site.step.empty()) sites.back()["step"] = site.step;
  }
  return sites;
}

Json to_json(const Finding& finding) {
  std::vector<std::string> notes;
  if (!finding.context.empty()) notes.push_back(finding.context);
  for (const Fact& fact : finding.facts) notes.push_back(fact.sentence);
  notes.insert(notes.end(), finding.notes.begin(), finding.notes.end());
  std::vector<std::string> help;
  help.reserve(finding.help.size());
  for (const Help& each : finding.help) help.push_back(each.text);
  return {{"code", finding.code},
          {"severity", finding.severity == Severity::error ? "error" : "warning"},
          {"evidence", finding.schedule ? "possible" : "observed"},
          {"message", finding.message},
          {"notes", notes},
          {"help", help},
          {"culprits", finding.culprits},
          {"sites", to_json(finding.sites)},
          {"interval",
           finding.interval ? Json{finding.interval->first, finding.interval->last} : Json()},
          {"schedule", finding.schedule ? Json(*finding.schedule) : Json()}};
}

Json to_json(const RunParting& parting) {
  Json cases = Json::array();
  for (const RunParting::Case& each : parting.cases) {
    cases.push_back({{"ranks", each.ranks},
                     {"a", each.did[0]},
                     {"b", each.did[1]},
                     {"sites", to_json(each.sites)}});
  }
  std::vector<std::string> notes = parting.notes;
  if (!parting.context.empty()) notes.insert(notes.begin(), parting.context);
  return {{"kind", parting.kind},
          {"message", parting.message},
          {"ranks", parting.ranks},
          {"step", parting.step ? Json(*parting.step) : Json()},
          {"collective", parting.collective ? Json(*parting.collective) : Json()},
          {"tensors", parting.tensors},
          {"cases", cases},
          {"notes", notes},
          {"help", parting.help}};
}

std::string dump(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

const char* name_of(Diff::Verdict verdict) {
  if (verdict == Diff::Verdict::inconclusive) return "inconclusive";
  return verdict == Diff::Verdict::parted ? "parted" : "same";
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
            {"source", report.source},
            {"findings", Json::array()},
            {"unknowns", report.unknowns},
            {"notices", report.notices}};
  for (const Finding& finding : report.findings) json["findings"].push_back(to_json(finding));
  if (report.source == "logs") json["lines_unparsed"] = report.lines_unparsed;
  if (report.replay) {
    json["on"] = report.replay->back_end;
    json["schedules"] = report.replay->schedules;
    const std::optional<std::uint64_t>& digest = report.replay->digest;
    json["digest"] = digest ? Json(fmt::format("{:016x}", *digest)) : Json();
    json["replay_notes"] = report.replay->notes;
    json["exhaustive"] = report.replay->is_exhaustive;
    json["outcome"] = report.replay->outcome.empty() ? Json() : Json(report.replay->outcome);
    json["changes"] = report.replay->changes;
  }
  return dump(json);
}

std::string render_json(const Diff& diff) {
  Json partings = Json::array();
  for (const RunParting& parting : diff.partings) partings.push_back(to_json(parting));
  const Diff::Agreement& agreed = diff.agreed;
  return dump(
      {{"schema", 1},
       {"verdict", name_of(diff.verdict())},
       {"ranks", diff.ranks},
       {"ranks_compared", diff.ranks_compared},
       {"agreed", {{"calls", agreed.calls}, {"steps", agreed.steps}, {"samples", agreed.samples}}},
       {"partings", partings},
       {"unknowns", diff.unknowns},
       {"notices", diff.notices}});
}

}  // namespace ranktape
