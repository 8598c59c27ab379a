// The JSON that the scripts in views/page read. It is no public format.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "check/explain.hpp"
#include "check/sites.hpp"
#include "check/words.hpp"
#include "views/beginnings.hpp"
#include "views/drift_charts.hpp"
#include "views/escapes.hpp"
#include "views/lanes.hpp"
#include "views/layout_tables.hpp"
#include "views/numbering.hpp"
#include "views/page.hpp"
#include "views/wait_graph.hpp"

namespace ranktape {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kTensorsMax = 16;
constexpr std::size_t kCountsMax = 32;
constexpr std::size_t kMessageBytesMax = 4000;

template <class Items, class Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

void make_printable(Json& json) {
  if (json.is_string()) json = printable_lines(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& child : json) make_printable(child);
}

std::string name_or_none(const Ranks& ranks) { return ranks.empty() ? "" : name_ranks(ranks); }

// The text before, in and after the expression that was run.
Json split_source(std::string_view source, std::size_t begin, std::size_t end) {
  const std::size_t indent = std::min(source.find_first_not_of(" \t"), source.size());
  if (begin < indent || begin >= end || begin >= source.size()) {
    begin = indent;
    end = source.size();
  }
  end = std::min(end, source.size());
  return Json::array({source.substr(indent, begin - indent), source.substr(begin, end - begin),
                      source.substr(end)});
}

// ---- Findings ----

Json to_json(const Site& site) {
  return {{"ranks", name_ranks(site.ranks)},
          {"file", site.file},
          {"line", site.line},
          {"source", split_source(site.source, site.column_begin, site.column_end)},
          {"label", site.label},
          {"via", site.via},
          {"step", site.step},
          {"isPrimary", site.is_primary}};
}

Json to_json(const Help& help) {
  return {{"text", help.text}, {"line", help.line}, {"before", help.before}, {"after", help.after}};
}

Json to_json(const Finding& finding) {
  return {{"code", finding.code},
          {"severity", finding.severity == Severity::error ? "error" : "warning"},
          {"message", finding.message},
          {"context", finding.context},
          {"culprits", name_or_none(finding.culprits)},
          {"columns", finding.columns},
          {"facts", array_of(finding.facts, [](const Fact& fact) { return fact.cells; })},
          {"sites", array_of(finding.sites, [](const Site& site) { return to_json(site); })},
          {"notes", finding.notes},
          {"help", array_of(finding.help, [](const Help& help) { return to_json(help); })},
          {"schedule", finding.schedule.value_or("")}};
}

// ---- Lanes ----

struct Window {
  std::uint32_t first = 0;
  std::uint32_t last = 0;

  bool holds(const Cell& cell) const { return first <= cell.column && cell.column <= last; }
};

bool fits(const Lanes& lanes, Window window, const PageOptions& limits) {
  std::size_t cells = 0;
  std::vector<bool> is_used(lanes.kinds.size());
  for (const Lane& lane : lanes.lanes) {
    for (const Cell& cell : lane.cells) {
      if (!window.holds(cell)) continue;
      ++cells;
      is_used[cell.kind] = true;
    }
  }
  const std::size_t kinds = std::count(is_used.begin(), is_used.end(), true);
  return cells <= limits.cells_max && kinds <= limits.kinds_max;
}

Window window_of(const Lanes& lanes, const PageOptions& limits) {
  constexpr std::uint32_t kReachMin = 2;
  const std::uint32_t focus = lanes.focus_column;
  for (std::uint32_t reach = lanes.columns;; reach -= (reach + 3) / 4) {
    const Window window{focus - std::min(focus, reach), std::min(focus + reach, lanes.columns - 1)};
    if (reach <= kReachMin || fits(lanes, window, limits)) return window;
  }
}

std::string list_counts(const std::vector<std::int64_t>& counts) {
  if (counts.size() <= kCountsMax) return counts.empty() ? "" : bracketed(counts);
  return fmt::format("{} and {} more", bracketed({counts.begin(), counts.begin() + kCountsMax}),
                     counts.size() - kCountsMax);
}

std::vector<std::string> list_tensors(const Catalog& forms, const std::vector<Ref<Tensor>>& refs) {
  std::vector<std::string> texts;
  for (std::size_t at = 0; at < std::min(refs.size(), kTensorsMax); ++at) {
    const Tensor& tensor = forms[refs[at]];
    texts.push_back(fmt::format("{}{}", name_of(tensor.type), bracketed(tensor.shape)));
    if (!tensor.strides.empty()) texts.back() += ", strides " + bracketed(tensor.strides);
  }
  if (refs.size() > kTensorsMax)
    texts.push_back(fmt::format("and {} more", refs.size() - kTensorsMax));
  return texts;
}

Json to_json(const Catalog& forms, const Operation& form) {
  const Signature& signature = form.signature;
  const bool reduces =
      has_reduction(signature.function) && signature.reduction != Reduction::unknown;
  return {{"name", form.name.empty() ? "(no entry)" : form.name},
          {"function", name_of(signature.function)},
          {"type", signature.type == DataType::unknown ? "" : name_of(signature.type)},
          {"count", signature.count == kUnknownCount ? "" : std::to_string(signature.count)},
          {"reduction", reduces ? name_of(signature.reduction) : ""},
          {"tag", signature.tag},
          {"label", form.label},
          {"inputs", list_tensors(forms, form.inputs)},
          {"outputs", list_tensors(forms, form.outputs)},
          {"sendCounts", list_counts(form.send_counts)},
          {"receiveCounts", list_counts(form.receive_counts)}};
}

Json runs_of(const Ranks& ranks) {
  Json runs = Json::array();
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    runs.push_back({ranks[first], ranks[last]});
  }
  return runs;
}

// Writes only the kinds, forms, stacks and frames that the window's cells need.
class GridWriter {
 public:
  GridWriter(const Evidence& evidence, const Lanes& lanes, const PageOptions& limits)
      : catalog_(evidence.catalog),
        lanes_(lanes),
        window_(window_of(lanes, limits)),
        directory_(evidence.histories.front().tape().process.directory) {
    for (const Lane& lane : lanes.lanes) {
      const std::uint64_t time_us = lane.cells.front().time_us;
      if (time_us != 0 && (start_us_ == 0 || time_us < start_us_)) start_us_ = time_us;
    }
  }

  Json run() {
    Json grid{{"columns", lanes_.columns},
              {"first", window_.first},
              {"last", window_.last},
              {"focus", {{"lane", lanes_.focus_lane}, {"column", lanes_.focus_column}}}};
    grid["lanes"] = array_of(lanes_.lanes, [&](const Lane& lane) { return write(lane); });
    grid["kinds"] =
        array_of(kinds_.values(), [&](std::uint32_t kind) { return write(lanes_.kinds[kind]); });
    grid["forms"] = array_of(forms_.values(), [&](Ref<Operation> form) {
      return to_json(lanes_.forms, lanes_.forms[form]);
    });
    grid["stacks"] = array_of(stacks_.values(), [&](Ref<Stack> stack) { return write(stack); });
    grid["frames"] =
        array_of(frames_.values(), [&](Ref<Frame> frame) { return write(catalog_[frame]); });
    grid["groups"] = array_of(lanes_.groups, [](const LaneGroup& group) {
      return Json{{"label", group.label}, {"members", name_or_none(group.members)}};
    });
    return grid;
  }

 private:
  // Cells are four numbers each, and all but the kind are differences from the cell before.
  Json write(const Lane& lane) {
    Json cells = Json::array();
    std::array<std::int64_t, 3> before{};
    for (const Cell& cell : lane.cells) {
      if (!window_.holds(cell)) continue;
      const std::uint64_t time =
          cell.time_us < start_us_ || cell.time_us == 0 ? 0 : cell.time_us - start_us_ + 1;
      const std::array<std::uint64_t, 3> now{cell.column, cell.number, time};
      cells.push_back(kinds_(cell.kind));
      for (std::size_t at = 0; at < now.size(); ++at) {
        constexpr std::uint64_t kExactMax = std::uint64_t{1} << 52U;  // in JavaScript
        const auto value = static_cast<std::int64_t>(std::min(now[at], kExactMax));
        cells.push_back(value - std::exchange(before[at], value));
      }
    }
    return {
        {"name", name_ranks(lane.ranks)},
        {"runs", runs_of(lane.ranks)},
        {"size", lane.ranks.size()},
        {"isCulprit", lane.is_culprit},
        {"members", array_of(lane.members, [&](const LaneMember& each) { return write(each); })},
        {"cells", std::move(cells)}};
  }

  Json write(const LaneMember& member) const {
    const History& history = *member.history;
    Json json{{"rank", member.rank},
              {"host", history.tape().process.host},
              {"pid", history.tape().process.pid},
              {"groups", member.groups},
              {"peers", member.peers},
              {"devices", member.devices}};
    if (!history.tape().loss.empty()) {
      json["lastWords"] = history.tape().loss;
    } else if (history.exception) {
      const std::string& text =
          catalog_[history.at(*history.exception).as<Exception>()->message].value;
      json["lastWords"] =
          text.substr(0, kMessageBytesMax) + (text.size() > kMessageBytesMax ? "..." : "");
    }
    return json;
  }

  Json write(const CellKind& kind) {
    static constexpr std::array kSorts{"call", "step", "event", "gap", "end"};
    return {{"sort", kSorts[static_cast<std::size_t>(kind.sort)]},
            {"form", forms_(kind.form)},
            {"stack", stacks_(kind.stack)},
            {"group", kind.group},
            {"peer", kind.peer},
            {"device", kind.device},
            {"finding", kind.finding},
            {"disagrees", kind.disagrees},
            {"raised", kind.raised}};
  }

  Json write(Ref<Stack> stack) {
    return {{"location", short_location(catalog_, stack)},
            {"purpose", name_of(purpose_of(catalog_, stack))},
            {"frames",
             array_of(catalog_[stack].frames, [&](Ref<Frame> frame) { return frames_(frame); })}};
  }

  Json write(const Frame& frame) const {
    return {{"function", frame.function},
            {"file", shorten_path(frame.file, directory_)},
            {"line", frame.line},
            {"isUser", frame.is_user},
            {"source", split_source(frame.source, frame.column_begin, frame.column_end)}};
  }

  const Catalog& catalog_;
  const Lanes& lanes_;
  Window window_;
  std::string directory_;
  std::uint64_t start_us_ = 0;
  Numbering<std::uint32_t> kinds_;
  Numbering<Ref<Operation>> forms_;
  Numbering<Ref<Stack>> stacks_;
  Numbering<Ref<Frame>> frames_;
};

// ---- Waits, layouts and drift ----

Json to_json(const WaitGraph& graph, const Lanes& lanes, const Evidence& evidence) {
  const auto node = [&](const WaitGraph::Node& each) {
    const std::optional<std::uint32_t> column = column_of(lanes, evidence, each.call);
    return Json{{"name", each.ranks.empty() ? "an unknown rank" : name_ranks(each.ranks)},
                {"rank", each.ranks.empty() ? -1 : each.ranks.front()},
                {"column", column ? Json(*column) : Json()},
                {"size", each.ranks.size()},
                {"isCulprit", each.is_culprit},
                {"isWaiting", each.is_waiting},
                {"state", each.state},
                {"place", each.place},
                {"location", each.location}};
  };
  const auto edge = [](const WaitGraph::Edge& each) {
    return Json{{"from", each.from},
                {"to", each.to},
                {"awaited", name_or_none(each.awaited)},
                {"isDeadlocked", each.is_deadlocked}};
  };
  return {{"nodes", array_of(graph.nodes, node)},
          {"edges", array_of(graph.edges, edge)},
          {"leftOut", name_or_none(graph.left_out)},
          {"schedule", graph.schedule}};
}

Json to_json(const LayoutTable& table) {
  const auto side = [](const LayoutTable::Side& each) {
    return Json{{"title", each.title}, {"isCulprit", each.is_culprit}, {"entries", each.entries}};
  };
  return {{"wrapper", table.wrapper},
          {"sides", array_of(table.sides, side)},
          {"leftOut", name_or_none(table.left_out)}};
}

Json to_json(const DriftChart& chart) {
  const auto moment = [](const DriftChart::Moment& each) {
    return Json{{"steps", each.steps},
                {"isFinal", each.is_final},
                {"compared", each.compared},
                {"differing", each.differing},
                {"followsGap", each.follows_gap}};
  };
  const auto replicas = [](const DriftChart::Replicas& each) {
    return Json{
        {"name", name_ranks(each.ranks)}, {"isCulprit", each.is_culprit}, {"values", each.values}};
  };
  const auto parameter = [](const DriftChart::Parameter& each) {
    return Json{{"name", each.name}, {"values", each.values}};
  };
  return {{"group", chart.group},
          {"momentsInAll", chart.moments_in_all},
          {"moments", array_of(chart.moments, moment)},
          {"replicas", array_of(chart.replicas, replicas)},
          {"parameters", array_of(chart.parameters, parameter)},
          {"leftOut", name_or_none(chart.left_out)}};
}

Json to_json(const Evidence& evidence, const Report& report, const PageOptions& limits) {
  const Lanes lanes = lanes_of(evidence, report);
  const DriftCharts drift = drift_charts_of(evidence, report);
  const auto convert = [](const auto& each) { return to_json(each); };
  Json job{
      {"ranks", evidence.job.world_size},
      {"findings", array_of(findings_in(evidence, report),
                            [&](const Finding* each) { return each - report.findings.data(); })},
      {"waits", to_json(wait_graph_of(evidence, report), lanes, evidence)},
      {"layouts", array_of(layout_tables_of(evidence, report), convert)},
      {"drift",
       {{"charts", array_of(drift.charts, convert)},
        {"agreeing", drift.agreeing},
        {"differing", drift.differing}}}};
  job["grid"] = GridWriter(evidence, lanes, limits).run();
  return job;
}

}  // namespace

std::string render_page_data(const Trace& trace, const Report& report, const PageOptions& options) {
  static constexpr std::array kVerdicts{"clean", "faulty", "inconclusive"};
  Json data{
      {"version", RANKTAPE_VERSION},
      {"title", options.title},
      {"trace", options.trace},
      {"verdict", kVerdicts[static_cast<std::size_t>(report.verdict)]},
      {"ranks", report.ranks},
      {"ranksRecorded", report.ranks_recorded},
      {"calls", report.calls},
      {"source", report.source},
      {"isVirtual", report.is_virtual},
      {"hasLoss", report.has_loss},
      {"unknowns", report.unknowns},
      {"notices", report.notices},
      {"findings", array_of(report.findings, [](const Finding& each) { return to_json(each); })}};
  for (const Finding& finding : report.findings) {
    data["explanations"][finding.code] = explain_code(finding.code, false);
  }
  const std::vector<Job> jobs = split_into_jobs(trace);
  PageOptions share = options;
  share.cells_max /= std::max<std::size_t>(jobs.size(), 1);
  share.kinds_max /= std::max<std::size_t>(jobs.size(), 1);
  const CheckOptions defaults;
  data["jobs"] = array_of(jobs, [&](const Job& job) {
    return to_json(Evidence(trace.catalog, job, defaults), report, share);
  });
  make_printable(data);
  return data.dump();
}

}  // namespace ranktape
